"""Regression standardisation: the mean over subjects of a prediction, with some covariates set.

    m(t, a) = sum of w_i f(t | a, x_i) / sum of w_i

Its variance is that of the parameters, by the delta method, plus that of a mean of the sampled x_i
(Sjolander 2016, European Journal of Epidemiology 31). The two are uncorrelated under the model,
but sampling weights may depend on the outcome, so with those their covariance is added.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from icfast._typing import Floats, Indices, UserData
from icfast.inference import delta
from icfast.inference.averages import Averages, Means, StateAverages
from icfast.inference.baseline_averages import SemiparametricAverages
from icfast.inference.levels import t_quantile
from icfast.inference.terms import predictors
from icfast.inference.wald import two_sided
from icfast.inputs.messages import name_items
from icfast.inputs.patterns import columns_using
from icfast.inputs.populations import Population
from icfast.models.estimate import Estimate
from icfast.models.fitted import Fitted

# Each one's title, and the link on which its interval is symmetric.
MEASURES = {
    "survival": ("survival", "survival"),
    "restricted_mean": ("restricted mean", "logit"),  # of the time that is spent event-free
    "incidence": ("cumulative incidence", "logit"),
    "state": ("probability of each state", "logit"),
}
OF_STATES = {"incidence": "transition", "state": "state"}  # with the name of their outcomes
CONTRASTS = (None, "difference", "ratio")


def check_request(
    fit: Fitted, settings: list[dict[str, Any]], times: Floats, measure: str, contrast: str | None
) -> None:
    if not isinstance(measure, str) or measure not in MEASURES:
        raise ValueError(f"measure must be one of {name_items([*MEASURES])}; got {measure!r}.")
    if contrast not in CONTRASTS:
        raise ValueError(f"contrast must be 'difference', 'ratio' or None; got {contrast!r}.")
    if contrast and len(settings) < 2:
        raise ValueError("contrast needs two values or more in at, such as {'arm': [0, 1]}.")
    if not (len(times) and np.isfinite(times).all()):
        raise ValueError("times must be one or more finite numbers.")
    names = [*settings[0]]
    if (limit := fit.spec.limit) is not None:
        at = [j for own in predictors(fit.spec) for j in own.at[columns_using(own.design, names)]]
        infinite = [fit.param_names[j] for j in at if limit.affected[j]]
        if fit.spec.has_density and fit.variance.profile is not None:  # which leaves that limit
            infinite = [name for name in infinite if not name.startswith("cure:")]
        if infinite:
            raise ValueError(
                f"{name_items(infinite)} has no finite estimate, so an average with it set has no "
                "standard error. Compare the groups by npmle(by=) or summary()."
            )


class Standardised:
    """Each setting's mean, or its contrast with the first, at one time after another."""

    def __init__(
        self,
        fit: Fitted,
        population: Population,
        settings: list[dict[str, UserData]],
        times: Floats,
        measure: str,
        contrast: str | None,
        given: float | None,
    ) -> None:
        self.fit, self.population, self.given = fit, population, given
        self.measure, self.contrast = measure, contrast
        self.weights = population.counts * population.sampling_weights
        self.total = self.weights.sum()
        kind = Averages if fit.spec.has_density else SemiparametricAverages
        if given is not None and kind is SemiparametricAverages:
            raise ValueError(
                "given needs a smooth baseline, such as family='spline'. For Cox's model, "
                "survival_limits and restricted_mean_limits take it for each row."
            )
        rows, shares = [*map(population.rows, settings)], self.weights / self.total
        kind = StateAverages if measure in OF_STATES else kind
        self.averages = kind(fit, rows, shares, given, float(np.median(times)))

    def at(self, t: float, level: float) -> dict[str | None, dict[str, Floats]]:
        """By outcome, the table's columns."""
        with np.errstate(all="ignore"):
            outcomes = self.averages.at(t, self.measure, level)
            return {name: self._columns(own, t, level) for name, own in outcomes.items()}

    def _columns(self, own: Means, t: float, level: float) -> dict[str, Floats]:
        means = np.einsum("sr,r", own.values, self.weights) / self.total
        is_mean, link = self.measure == "restricted_mean", MEASURES[self.measure][1]
        start = self.given or (0.0 if self.fit.spec.positive else -np.inf)
        is_proportion = not is_mean or -np.inf < start < t
        zero, unit = 0.0, 1.0
        if self.contrast or not is_proportion:
            link = "log" if self.contrast == "ratio" else "identity"
        elif is_mean:
            zero, unit = start, t - start
        mix = self._slopes(means + own.shift(self.fit.estimate)) / unit
        residuals = mix @ (own.values - means[:, None]) / self.total

        def quantity(at: Estimate) -> Floats:
            values = (self._compared(means + own.shift(at)) - zero) / unit
            return values.clip(0, 1) if is_proportion and not self.contrast else values

        def further(by_theta: Floats) -> Floats:
            return self._further_variance(by_theta, mix, residuals, own.baseline)

        found = delta.interval(self.fit, quantity, level, link, further, self._most_df)
        low, high = found.low, found.high
        if own.baseline is not None:
            down, up = own.baseline.excess(mix)
            low = found.estimate - np.sqrt((found.estimate - low) ** 2 + down)
            high = found.estimate + np.sqrt((high - found.estimate) ** 2 + up)
            null = float(self.contrast == "ratio") if self.contrast else None
            low, high = own.baseline.bent(mix, found.estimate, np.array([low, high]), null)
            least, most = delta.read_link(link).back(np.array([-np.inf, np.inf]))
            low, high = low.clip(least), high.clip(max=most)
        columns = {"estimate": found.estimate, "se": found.se, "ci_lower": low, "ci_upper": high}
        columns = {name: zero * (name != "se") + unit * x for name, x in columns.items()}
        if self.contrast:
            columns["p_value"] = _p_value(found, low, high, link, level)
        return columns

    def _compared(self, means: Floats) -> Floats:
        if self.contrast is None:
            return means
        return means[1:] / means[0] if self.contrast == "ratio" else means[1:] - means[0]

    def _slopes(self, means: Floats) -> Floats:
        """Of `_compared`, as quantities by means."""
        each = np.eye(len(means))
        if self.contrast == "ratio":
            return (each[1:] - self._compared(means)[:, None] * each[0]) / means[0]
        return self._compared(each)

    def _further_variance(
        self, by_theta: Floats, mix: Floats, residuals: Floats, terms: Any
    ) -> Floats:
        """Beyond that of theta alone."""
        totals = self._by_group(residuals)
        variance = (totals**2).sum(axis=1) * (1 + 1 / self._most_df)
        cohort = self.population.fitted
        is_correlated = cohort is not None and cohort.sampling_weights is not None
        if terms is None:
            if is_correlated and self._influence is not None:
                variance += 2 * (totals @ self._influence * by_theta).sum(axis=1)
            return variance
        errors, by_jumps = terms.errors, terms.by_jumps(mix)
        theta_alone = errors.theta_variance(by_theta, np.zeros(by_theta.shape))
        baseline = errors.variance_by_segment(by_jumps, by_theta)[0] - theta_alone
        variance += baseline + baseline.clip(0) / self._most_df
        if is_correlated and self._influence is not None:
            variance += 2 * errors.covariance_with(by_jumps, by_theta, totals)
        return variance + terms.placing_variance(mix)

    @cached_property
    def _groups(self) -> Indices | None:
        """Of fitted rows whose covariates were sampled together."""
        cohort = self.population.fitted
        return cohort and (cohort.frailty if cohort.cluster is None else cohort.cluster)  # type: ignore[return-value]

    def _by_group(self, values: Floats) -> Floats:
        """Weighted totals along the last axis, such that the sum of their squares is a variance."""
        if self._groups is None:
            return values * (self.population.sampling_weights * np.sqrt(self.population.counts))
        return np.array([np.bincount(self._groups, own * self.weights) for own in values])

    @cached_property
    def _influence(self) -> Floats | None:
        """(groups, parameters), unless the likelihood's own terms are not the rows."""
        likelihood, estimate = self.fit.subject_likelihood(), self.fit.estimate
        if len(likelihood.subjects) != len(self.weights):
            return None
        scores = np.where(self.weights[:, None] > 0, likelihood.scores(estimate.theta), 0.0)
        return self._by_group(scores.T).T @ estimate.cov

    @cached_property
    def _most_df(self) -> float:
        """One less than the number of equal clusters that would say as much."""
        cohort: Any = self.fit.rows
        if cohort is None or cohort.cluster is None:
            return np.inf
        sizes = np.bincount(cohort.cluster, cohort.weights)
        return max(sizes.sum() ** 2 / (sizes @ sizes) - 1, 1.0)


def _p_value(found: delta.Interval, low: Floats, high: Floats, link: str, level: float) -> Floats:
    """From the interval's half-width towards no difference, so that the two agree."""
    forward = delta.read_link(link).forward
    centre = forward(found.estimate)
    half_width = np.where(centre > 0, centre - forward(low), forward(high) - centre)
    return two_sided(centre * t_quantile(level, found.df) / half_width, found.df)
