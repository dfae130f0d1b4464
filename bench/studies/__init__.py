"""Simulation studies of coverage and calibration: ``python -m bench.studies.NAME``."""
