"""Checks of a model against its data, and of the data themselves."""
