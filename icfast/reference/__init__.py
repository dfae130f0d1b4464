"""The location-scale likelihoods and their Newton fit in plain Python, a row at a time.

This is the tests' oracle and the benchmarks' baseline, so it uses only `math` and shares no code
with the rest of icfast. It checks little of its input.
"""

from .distributions import (
    Exponential,
    ExtremeValue,
    Logistic,
    LogLogistic,
    LogNormal,
    Normal,
    Weibull,
)
from .regression import Fit, fit

__all__ = [
    "Exponential",
    "ExtremeValue",
    "Fit",
    "LogLogistic",
    "LogNormal",
    "Logistic",
    "Normal",
    "Weibull",
    "fit",
]
