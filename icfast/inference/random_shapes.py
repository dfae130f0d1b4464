"""Strata whose baselines differ in shape, as well as by a frailty.

Stratum g has the baseline parameters a + v_g d. The loadings d are estimated, and v_g is a standard
normal latent factor, on the points of a Gauss-Hermite rule (Bock and Aitkin 1981):

    l_g = log sum over k of w_k L_g(a + v_k d),

where L_g is the stratum's likelihood under the frailty alone. Its information is Louis's (1982).
Using such a factor for the shapes of strata is our own; it is kept if it lowers the BIC, unless
the maximum is spurious, as a mixture's can be: one point has so small a spread that it pins the
coefficients, or the points sort the outcomes so well that the coefficients run away.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from icfast._kernels.base.quadratic import Quadratic
from icfast._typing import Floats, Mask
from icfast.inference.scores import generalised_inverse
from icfast.models.fitted import Fitted
from icfast.optimize.active_set import maximize_holding

POINTS = np.array([-(3**0.5), 0.0, 3**0.5])
MASSES = np.array([1, 4, 1]) / 6
PINNED, INFLATED = 0.5, 4.0  # times a coefficient's variance under one shape
MAX_ITER, TOLERANCE = 20, 1e-2


class Shapes(NamedTuple):
    """The posterior moments of what each stratum adds to the baseline's parameters."""

    means: Floats  # (strata, parameters)
    covs: Floats


Found = tuple[Floats, Floats, Floats, Shapes]


@np.errstate(all="ignore")
def fit_shapes(fit: Fitted, inputs: list[int], may_differ: bool) -> Found:
    """From the fit with a frailty alone: theta, its inverse information, each stratum's influence
    on it, and the shapes.

    The `inputs` of further predictors, such as that of cure, are random whatever the BIC says, or
    an odds ratio within centres would be attenuated.
    """
    mixture, theta, cov = _Mixture(fit), fit.estimate.theta, fit.estimate.cov
    k, is_free = len(mixture.own), ~fit.spec.held[mixture.own]
    if may_differ and k > 1 and (start := mixture.start(theta, cov)) is not None:
        penalty = mixture.unit * k * np.log(fit.n_obs) / 2
        if found := _best(fit, mixture, start, is_free, penalty):
            return found
    if inputs:
        is_free &= np.isin(np.arange(k), inputs)
        # A loading could never leave 0, so each starts at half of one centre's error, or at most 1.
        information = mixture.likelihood(theta).information.diagonal()[mixture.own]
        loadings = is_free / (4 * information / mixture.weights.sum()).clip(1) ** 0.5
        if found := _best(fit, mixture, np.append(theta, loadings), is_free, 0.0):
            return found
    effects, first = fit.estimate.effects, np.eye(k)[0]
    assert effects is not None
    covs = np.multiply.outer(effects.variance, np.outer(first, first))
    influence = mixture.likelihood.scores(theta) @ cov
    return theta, cov, influence, Shapes(np.outer(effects.mean, first), covs)


def _best(
    fit: Fitted, mixture: _Mixture, start: Floats, is_free: Mask, penalty: float
) -> Found | None:
    """With these loadings free; None if they gain no more than the penalty, or are spurious."""
    held, size = np.append(fit.spec.held, ~is_free), len(fit.estimate.theta)
    found = maximize_holding(mixture, start, held, max_iter=MAX_ITER, tolerance=TOLERANCE)
    if not found.value - fit.loglik > penalty:
        return None
    information = found.point.expansion.information * np.outer(~held, ~held)
    own, params = generalised_inverse(information)[0][:size], found.params
    after, before = (cov.diagonal()[fit.spec.is_effect] for cov in (own, fit.estimate.cov))
    if not (after >= PINNED * before).all() or (penalty and (after > INFLATED * before).any()):
        return None
    influence = mixture.scores(params, mixture.posterior(params)[1])[1] @ own.T
    return params[:size], own[:, :size], influence, mixture.shapes(params)


class _Mixture:
    """A function of the frailty model's theta, followed by d."""

    def __init__(self, fit: Fitted) -> None:
        model: Any = fit.spec
        self.model, self.prior = replace(model, prior=None), model.prior
        self.likelihood: Any = fit.subject_likelihood()
        size, subjects = len(fit.estimate.theta), self.likelihood.subjects
        self.own = model.layout.split(np.arange(size - 1))[1][0]
        self.maps = [np.hstack([np.eye(size), v * np.eye(size)[:, self.own]]) for v in POINTS]
        self.weights = np.ones(len(subjects))
        if subjects.sampling_weights is not None:
            self.weights = subjects.sampling_weights
        self.unit = self.weights.mean()

    def start(self, theta: Floats, cov: Floats) -> Floats | None:
        """Along the direction in which the strata's scores most exceed their expected spread."""
        from scipy.linalg import eigh

        own = self.own[(cov.diagonal() > 0)[self.own] & (theta[self.own] != 0)]
        scores, at = self.likelihood.scores(theta)[:, own], np.ix_(own, own)
        information = self.likelihood(theta).information[at]
        if len(own) < 2 or np.linalg.eigvalsh(information)[0] <= 0:
            return None
        ratios, axes = eigh((scores.T * self.weights) @ scores, information)
        loadings = np.zeros(len(theta))
        loadings[own] = axes[:, -1] * (self.weights.sum() * np.clip(ratios[-1] - 1, 0, 1)) ** 0.5
        # An sd of 0 could never leave there, so it starts at half of one stratum's error.
        sd = theta[-1] or 0.5 * (self.weights.sum() / information[0, 0]) ** 0.5
        return np.r_[theta[:-1], sd, loadings[self.own]] if ratios[-1] > 1 else None

    def __call__(self, theta: Floats, order: int = 2, every: int = 1) -> Quadratic:
        values, posterior = self.posterior(theta)
        value, size = float(self.weights @ values), len(theta)
        if not np.isfinite(value):
            return Quadratic(-np.inf, 0.0, np.zeros(size), np.eye(size))
        (scores, mean), information = self.scores(theta, posterior), np.zeros((size, size))
        for to, probability, own in zip(self.maps, posterior, scores - mean, strict=True):
            if probability.any():
                rows = self.likelihood.repeated(probability)
                weighted = self.model.likelihood(rows, self.likelihood.n_threads)
                information += to.T @ weighted(to @ theta).information @ to
                information -= (own.T * (probability * self.weights)) @ own
        point = Quadratic(value, 1e-7 * abs(value), self.weights @ mean, information)
        return self.prior.added_to(point, theta[-len(self.own) - 1 :]) if self.prior else point

    def shapes(self, params: Floats) -> Shapes:
        posterior, k = self.posterior(params)[1], len(self.own)
        frailties = [self.likelihood.moments(to @ params) for to in self.maps]
        added = np.multiply.outer(POINTS, np.tile(params[-k:], (len(self.weights), 1)))
        added[..., 0] += np.nan_to_num([each.mean for each in frailties])
        means = np.einsum("kg,kgp->gp", posterior, added)
        covs = np.einsum("kg,kgp,kgq->gpq", posterior, added - means, added - means)
        covs[:, 0, 0] += (posterior * np.nan_to_num([each.variance for each in frailties])).sum(0)
        return Shapes(means, covs)

    def scores(self, params: Floats, posterior: Floats) -> tuple[Floats, Floats]:
        """Each stratum's given each v, and their mean."""
        scores = np.array([self.likelihood.scores(to @ params) @ to for to in self.maps])
        scores = np.where(posterior[..., None] > 0, scores, 0.0)
        return scores, np.einsum("kg,kgp->gp", posterior, scores)

    def posterior(self, params: Floats) -> tuple[Floats, Floats]:
        """Each stratum's log-likelihood, and (points, strata): the probabilities of its v."""
        logs = np.array([self.likelihood.pointwise(to @ params) for to in self.maps])
        logs += np.log(MASSES)[:, None]
        values = np.logaddexp.reduce(logs, axis=0)
        return values, np.exp(logs - values)
