"""Plots of fits and checks. Each takes ``ax=`` and returns it; matplotlib is an extra."""
