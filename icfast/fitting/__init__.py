"""The Newton driver, baselines, inference and results."""
