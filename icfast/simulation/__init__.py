"""Visit schedules, and cohorts simulated on them."""
