"""The families of event-time distributions. `base.Distribution` says what a new one supplies."""
