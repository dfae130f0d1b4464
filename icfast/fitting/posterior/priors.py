"""Priors: the user's on public parameters, and defaults on ones that have no units."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from icfast._typing import Floats
from icfast.fitting.parametric import ParametricModel
from icfast.inputs.cohort import Cohort

# Scales of the default, logistic, priors. Their tails give way to data that disagree, yet keep
# every posterior moment finite where the likelihood levels off.
EFFECT_SCALE = 2.5
LOG_SHAPE_SCALE = 1.0
LOG_SHAPES = ("log_sigma", "log_shape", "q")


class DefaultPrior:
    """Independent logistic priors, centred on 0, on the parameters that the model would have if
    covariates were standardised, the offset centred, and time measured in its typical size."""

    def __init__(self, model: ParametricModel, cohort: Cohort) -> None:
        weights = cohort.weights
        columns = [*cohort.X.T, *(() if cohort.ancillary is None else cohort.ancillary.T)]
        mean, sd = np.reshape([_moments(column, weights) for column in columns], (-1, 2)).T
        centre, per_scale = model.scaling
        self._model = replace(
            model,
            scaling=np.array([(centre - mean) / sd, per_scale * sd]),
            baseline=model.baseline.measured_in(*_typical_time(cohort)),
        )
        self._shift = np.zeros(len(model.param_names))
        if cohort.offset is not None:
            mean_offset = _moments(cohort.offset, weights)[0]
            model.split(self._shift)[1][:, 0] = mean_offset / model.baseline.coef_units[0]
        self.scale = np.full(len(self._shift), EFFECT_SCALE)
        _, intercepts, ancillary = model.split(self.scale)
        shapes = np.isin(model.baseline.param_names, LOG_SHAPES)
        intercepts[:, shapes] = LOG_SHAPE_SCALE
        ancillary[:] = intercepts[0, min(1, len(shapes) - 1)]

    def coordinates(self, theta: Any) -> Any:
        return self._model.to_public(theta + self._shift)

    def log_density(self, coordinates: Floats) -> Floats:
        """Of each coordinate, up to a constant."""
        distance = abs(coordinates) / self.scale
        return -distance - 2 * np.log1p(np.exp(-distance))


class UserPrior:
    """A SciPy distribution, seen through a map from the whole line on to its support."""

    def __init__(self, name: str, distribution: Any) -> None:
        try:
            self._logpdf = distribution.logpdf
            inverse = getattr(distribution, "ppf", None) or distribution.icdf
            self.low, self.high = (np.asarray(end, float).item() for end in distribution.support())
            quartiles = np.array([np.asarray(inverse(q)).item() for q in (0.25, 0.5, 0.75)])
            valid = (np.diff(quartiles) > 0).all() and np.isfinite(self._logpdf(quartiles)).any()
        except (AttributeError, TypeError, ValueError):
            valid = False
        if not valid:
            raise ValueError(
                f"prior[{name!r}] must be one continuous scipy.stats distribution with valid "
                f"parameters, such as scipy.stats.norm(0, 1); got {distribution!r}."
            )
        self.bounded = np.isfinite([self.low, self.high]).any()
        first, self.median, third = self.free(quartiles)
        self.scale = (third - first) / 2

    @np.errstate(all="ignore")
    def free(self, value: Floats) -> Floats:
        """The inverse of `constrain`; NaN outside the support."""
        if not self.bounded:
            return value
        above = np.log(value - self.low) if self.low > -np.inf else 0.0
        return above - (np.log(self.high - value) if self.high < np.inf else 0.0)

    def constrain(self, free: Floats) -> tuple[Floats, Floats, Floats]:
        """The parameter, the logarithm of its derivative, and that logarithm's derivative."""
        if not self.bounded:
            return free, np.zeros_like(free), np.zeros_like(free)
        if self.high == np.inf:
            return self.low + np.exp(free), free, np.ones_like(free)
        if self.low == -np.inf:
            return self.high - np.exp(-free), -free, -np.ones_like(free)
        width, nearer = self.high - self.low, 1 / (1 + np.exp(abs(free)))
        value = np.where(free < 0, self.low + width * nearer, self.high - width * nearer)
        return value, np.log(width) - abs(free) + 2 * np.log1p(-nearer), -np.tanh(free / 2)

    def log_density(self, free: Floats) -> Floats:
        value, log_slope, _ = self.constrain(free)
        inside = (value > self.low) & (value < self.high)  # a density may be infinite at an end
        return np.where(inside, self._logpdf(value) + log_slope, -np.inf)


def read_priors(prior: Mapping[str, Any] | None, names: list[str]) -> dict[int, UserPrior]:
    """The user's priors, by position among the parameters."""
    if prior is None:
        return {}
    if not isinstance(prior, Mapping):
        raise ValueError(
            f"prior must be a dict from names in {names} to scipy.stats distributions; "
            f"got {prior!r}."
        )
    if unknown := [name for name in prior if name not in names]:
        raise ValueError(f"prior names {unknown}, but the parameters are {names}.")
    return {j: UserPrior(name, prior[name]) for j, name in enumerate(names) if name in prior}


def _moments(values: Floats, weights: Floats | None) -> tuple[float, float]:
    """The mean and standard deviation; 1 for the latter if there is no spread."""
    size = float(abs(values).max()) or 1.0  # squares of the values themselves may overflow
    values = np.divide(values, size, dtype=float)
    mean = np.average(values, weights=weights)
    sd = np.sqrt(np.average((values - mean) ** 2, weights=weights))
    return float(size * mean), float(size * sd) or 1.0


def _typical_time(cohort: Cohort) -> tuple[float, float]:
    """An origin and a unit from the bounds that are not open: 0 and their geometric mean, or on
    the whole line their mean and standard deviation."""
    bounds = np.concatenate([cohort.lower, cohort.upper])
    closed = (bounds > cohort.origin) & (bounds < np.inf)
    weights = None if cohort.weights is None else np.tile(cohort.weights, 2)[closed]
    if cohort.positive:
        return 0.0, float(np.exp(np.average(np.log(bounds[closed]), weights=weights)))
    return _moments(bounds[closed], weights)
