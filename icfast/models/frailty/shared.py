"""What frailty models have in common, whatever their baseline.

A group contributes the mean over b of the product of its rows' likelihoods, with b added to their
linear predictors (Duchateau and Janssen 2008, The Frailty Model).
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, replace
from operator import add
from typing import Any, NamedTuple, Self

import numpy as np

from icfast._kernels.base.quadratic import Quadratic
from icfast._typing import Floats, Mask
from icfast.distributions.base import Distribution
from icfast.inputs.cohort import Cohort
from icfast.inputs.encoding import NewRows
from icfast.models.base import JointSampler, Model
from icfast.models.baselines.base import Merged
from icfast.models.estimate import DEFAULTS, Estimate, GroupEffects, NotConverged, Restricted
from icfast.models.frailty.groups import Groups
from icfast.models.likelihood import SubjectLikelihood
from icfast.models.state import Section
from icfast.optimize.newton import ConvergenceError

SD = "frailty:sd"
DISTRIBUTIONS = ("normal", "gamma")
TRUNCATIONS = {"groups": "whole groups", "subjects": "subjects one by one"}
FAMILY_SIZE = 5  # the most subjects in a group that is taken to be recruited whole
START = 0.6  # a standard deviation, in units of a log hazard
VAST = 5.0
ZERO = 1e-6  # a root below this is on its way to 0, at a cubic rate


class Moments(NamedTuple):
    """Of each group's b given its rows, in the units of the kernel's first input."""

    mean: Floats
    variance: Floats
    slopes: Floats  # (groups, parameters): the mean's derivatives by theta

    @classmethod
    def of(cls, mean: Floats, variance: Floats, sd: float, covariances: Floats) -> Self:
        """From those of u, and its `covariances` with the gradient of the log integrand."""
        slopes = sd * covariances
        slopes[:, -1] += mean
        return cls(sd * mean, sd**2 * variance, slopes)


class GroupLikelihood(SubjectLikelihood):
    """One whose independent terms are the groups."""

    groups: Groups

    @property
    def subjects(self) -> Cohort:
        return self.groups.subjects

    @property
    def counted(self) -> Cohort:
        return self.cohort

    def repeated(self, times: Floats) -> Cohort:
        weights = self.subjects.sampling_weights
        by_group = times if weights is None else times * weights
        return replace(self.cohort, sampling_weights=by_group[self.cohort.frailty])

    def completed(self, estimate: Estimate) -> Estimate:
        assert estimate.effects is not None
        effects = estimate.effects._replace(**self.moments(estimate.theta)._asdict())
        return super().completed(estimate._replace(effects=effects))

    def for_search(self) -> tuple[Self, Self]:
        """For the first and the last steps of one large fit, where those can be made cheaper."""
        return self, self

    @abstractmethod
    def moments(self, theta: Floats, near: Any = None) -> Moments:
        """`near` is this likelihood's expansion a negligible step from theta, if that is known."""

    @abstractmethod
    def log_determinant(self, theta: Floats, point: Quadratic, free: Mask) -> float:
        """Of the information at `point` about the free parameters of the linear predictor."""

    @abstractmethod
    def draw_frailties(self, theta: Floats, rng: np.random.Generator, given_rows: bool) -> Floats:
        """Each group's b, given its rows' outcomes or else only their windows."""


class WithFrailty(Model):
    """Put before a model's class, this adds the frailty's sd as the last of its parameters."""

    __slots__ = ()
    is_gamma: bool
    truncation: str | None  # one of TRUNCATIONS; None if no row is truncated

    @classmethod
    def around(cls, model: Model, distribution: Any, truncation: str | None) -> Self:
        own: dict[str, Any] = {"is_gamma": _is_gamma(distribution, model.kind)}
        own["truncation"] = truncation
        return cls(**{field.name: getattr(model, field.name) for field in fields(model)}, **own)

    @abstractmethod
    def _without_frailty(self) -> Model: ...

    @abstractmethod
    def _marginal(self, estimate: Estimate, rows: NewRows | Cohort) -> Distribution: ...

    @abstractmethod
    def _given(self, estimate: Estimate, rows: NewRows | Cohort, frailties: Floats) -> Distribution:
        """The distributions of rows that have these values of b."""

    def _fields_of(self, base: type[Model]) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(base)} | {
            "fixed": {},
            "limit": None,
        }

    @property
    def truncates_subjects(self) -> bool:
        return self.truncation == "subjects"

    @property
    def param_names(self) -> list[str]:
        return [*self._without_frailty().param_names, SD]

    @property
    def floors(self) -> Floats:
        return np.append(self._without_frailty().floors, 0.0)

    @property
    def is_readable(self) -> Mask:
        return np.append(self._without_frailty().is_readable, True)

    @property
    def is_effect(self) -> Mask:
        return np.append(self._without_frailty().is_effect, False)

    def rough_start(self) -> Floats:
        return np.append(super().rough_start()[:-1], START)

    def description(self, estimate: Estimate) -> list[str]:
        assert estimate.effects is not None
        sd, n_groups = self.to_reported(estimate.theta)[-1], estimate.effects.n_groups
        own = f"shared {DISTRIBUTIONS[self.is_gamma]} frailty in {n_groups:,} groups"
        lines = [f"{own}, by adaptive quadrature: variance {sd**2:.4g}"]
        if name := self.truncation:
            lines.append(f"truncation selects {TRUNCATIONS[name]} (frailty_truncation={name!r})")
        return lines + super().description(estimate)

    def contains_baseline(self, other: Model) -> bool:
        own = self.is_gamma, self.truncates_subjects
        same = (
            not isinstance(other, WithFrailty) or (other.is_gamma, other.truncates_subjects) == own
        )
        return same and super().contains_baseline(other)

    def is_of_use(self, theta: Floats, cohort: Cohort) -> bool:
        is_known = self.limit is None or not self.limit.affected[-1]
        return is_known and super().is_of_use(theta, cohort)

    def diagnose(self, failure: NotConverged, cohort: Cohort) -> Exception:
        without = self._without_frailty()
        try:
            without.maximise(without.likelihood(cohort), DEFAULTS)
        except NotConverged as plain:
            return without.diagnose(plain, cohort)
        return _unidentified(cohort, self._runs_away(failure), self.truncates_subjects)

    def _runs_away(self, failure: NotConverged) -> bool:
        """The failure may be that of the model without a frailty, which has one parameter fewer."""
        return len(failure.theta) == len(self.param_names) and abs(failure.theta[-1]) > VAST

    def distribution(self, estimate: Estimate, rows: NewRows | Cohort) -> Distribution:
        """Marginal for fitted rows, and for new ones unless they name their groups."""
        if isinstance(rows, Cohort) or rows.frailty is None:
            if (path := rows.episodes) is not None and path.start[path.first[:-1]].any():
                raise ValueError(
                    "A marginal curve needs the path from time 0, as those still event-free later "
                    "are the less frail. Start it at 0, and condition with given."
                )
            return self._marginal(estimate, rows)
        assert estimate.effects is not None
        return self._given(estimate, rows, estimate.effects.at(estimate.theta, rows.frailty))

    def joint_sampler(self, cohort: Cohort, given_rows: bool) -> JointSampler:
        likelihood: Any = self.likelihood(cohort)

        def sample(estimate: Estimate, rng: np.random.Generator) -> Distribution:
            frailties = likelihood.draw_frailties(estimate.theta, rng, given_rows)
            return self._given(estimate, cohort, frailties[cohort.frailty])

        return sample

    def state(self, estimate: Estimate) -> dict[str, Any]:
        assert estimate.effects is not None
        mean, variance, slopes, _, ratio, n_groups, restricted = estimate.effects
        own: dict[str, Any] = {
            "distribution": DISTRIBUTIONS[self.is_gamma],
            "likelihood_ratio": ratio,
        }
        own |= {"groups": n_groups, "means": mean.tolist(), "variances": variance.tolist()}
        own |= {"slopes": slopes.ravel().tolist()}
        if self.truncation is not None:
            own["truncation"] = self.truncation
        if restricted is not None:
            own["restricted"] = {name: x.tolist() for name, x in restricted._asdict().items()}
        return self._without_frailty().state(estimate) | {"frailty": own}

    def restored(self, estimate: Estimate, state: Section) -> Estimate:
        n, saved = len(self.encoding.labels["frailty"]), state.section("frailty")
        ratio = (
            None if saved.values["likelihood_ratio"] is None else saved.number("likelihood_ratio")
        )
        means, variances, theta = (
            saved.array("means", n),
            saved.array("variances", n),
            estimate.theta,
        )
        slopes = saved.array("slopes", n * len(theta)).reshape(n, len(theta))
        if (variances < 0).any() or (ratio or 0) < 0:
            raise ValueError("the frailty's variances and likelihood ratio must not be negative.")
        effects = GroupEffects(means, variances, slopes, theta, ratio, saved.count("groups"))
        if "restricted" in saved.values:
            effects = effects._replace(restricted=_read_restricted(saved.section("restricted"), n))
        return estimate._replace(effects=effects)


def _read_restricted(saved: Section, n_groups: int) -> Restricted:
    sds = saved.array("sds", len(saved.typed("sds", list)))
    if len(sds) < 3 or sds[0] < 0 or not (np.diff(sds) > 0).all():
        raise ValueError("the restricted likelihood must have its sds in order.")
    errors = saved.array("squared_errors", n_groups)
    return Restricted(sds, saved.array("logliks", len(sds)), errors)


def _is_gamma(name: Any, kind: str) -> bool:
    """Reads the name of the frailty's distribution, for a model of this kind."""
    if name is not None and not (isinstance(name, str) and name in DISTRIBUTIONS):
        raise ValueError(f"frailty_distribution must be 'normal' or 'gamma'; got {name!r}.")
    is_gamma = name == DISTRIBUTIONS[1]
    if is_gamma and kind != "ph":
        raise ValueError(
            "A gamma frailty multiplies the hazard, so it needs model='ph'. Pass that, if the "
            "family has it, or use frailty_distribution='normal'."
        )
    return is_gamma


def read_truncation(name: Any) -> str | None:
    if name is not None and not (isinstance(name, str) and name in TRUNCATIONS):
        raise ValueError(f"frailty_truncation must be 'groups' or 'subjects'; got {name!r}.")
    return name


def choose_truncation(name: Any, cohort: Cohort, merged: Merged | None) -> str | None:
    """By default, families are truncated whole, and larger groups subject by subject."""
    name = read_truncation(name)
    is_truncated, majority = merged(_tally, add) if merged else _tally(cohort)
    return (name or ("groups" if majority >= 0 else "subjects")) if is_truncated else None


def _tally(cohort: Cohort) -> Floats:
    """Whether any row is truncated, and how many more subjects are in families than are not."""
    assert cohort.frailty is not None
    if not len(cohort):
        return np.zeros(2)
    in_family = np.bincount(cohort.frailty, cohort.subjects)[cohort.frailty] <= FAMILY_SIZE
    majority = (np.where(in_family, 1.0, -1.0) * cohort.row_weights()).sum()
    return np.array([cohort.entry is not None or cohort.cutoff is not None, majority])


def with_offset(rows: Any, frailties: Floats) -> Any:
    """Fitted or new rows, with these values of b added to their offset."""

    def added(own: Any, b: Floats) -> Any:
        return replace(own, offset=b if own.offset is None else b + own.offset)

    episodes = rows.episodes and added(rows.episodes, frailties[rows.episodes.subject])
    return replace(added(rows, frailties), episodes=episodes)


def check_groups(cohort: Cohort) -> None:
    if not np.any(cohort.frailty):
        raise ValueError(
            "frailty has one group, whose effect is the intercept. Give each row's centre, family "
            "or subject, or leave frailty out."
        )


def find_maximum(
    maximise: Callable[[Floats], Estimate], start: Floats, null: Estimate | None
) -> Estimate:
    """From `start`, unless that ends below the `null` fit, whose sd is 0 and is left out."""
    found = maximise(start)
    if null is not None and found.theta[-1] and found.loglik < null.loglik:
        with suppress(NotConverged):
            found = maximise(np.append(null.theta, 0.0))
    return found


def with_effects(found: Estimate, moments: Moments, null: Estimate | None) -> Estimate:
    ratio = None if null is None else max(2 * (found.loglik - null.loglik), 0.0)
    if found.theta[-1] == 0 and null is not None:
        found, ratio = found._replace(loglik=null.loglik), 0.0
    effects = GroupEffects(*moments, found.theta, ratio, len(moments.mean))
    return found._replace(effects=effects)


def _unidentified(cohort: Cohort, runs_away: bool, truncates_subjects: bool) -> ConvergenceError:
    """For when the same rows have a maximum without a frailty."""
    assert cohort.frailty is not None
    if np.bincount(cohort.frailty, cohort.subjects).max() <= 1:
        cause = "every group has one subject, so only the family's shape could reveal a frailty"
    elif runs_away and cohort.entry is not None and not truncates_subjects:
        cause = (
            "a vast one, of which only the least frail groups survive to entry, fits best. If "
            "subjects were recruited one by one, pass frailty_truncation='subjects'"
        )
    elif runs_away:
        cause = "the subjects of a group agree so closely that its variance may be infinite"
    else:
        cause = "the data cannot tell it from the baseline's shape; a simpler family may serve"
    return ConvergenceError(
        f"The frailty cannot be estimated: {cause}. The model has a maximum without it; for "
        "standard errors that adjust for the groups, pass them as cluster instead."
    )
