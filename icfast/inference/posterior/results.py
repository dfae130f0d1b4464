"""Draws from a posterior, and their summaries."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from icfast._extras import require
from icfast._typing import Floats
from icfast.inference.delta import Quantity
from icfast.inference.levels import as_ratio, tail_probabilities
from icfast.inference.posterior.diagnostics import CHAINS
from icfast.inference.printing import Printable, title
from icfast.inference.states import StatePredictions
from icfast.models.estimate import Estimate
from icfast.models.fitted import Fitted

if TYPE_CHECKING:
    import pandas as pd


MAX_POINTWISE = 250_000_000  # log-likelihood terms: 2 GB, of which LOO makes several copies


class Posterior(StatePredictions, Printable):
    """Draws from a posterior, as `Fit.posterior` returns them.

    It predicts as a fit does, with posterior medians and equal-tailed credible intervals.
    `distribution` is that at the median of each parameter.

    Attributes
    ----------
    draws : numpy.ndarray
        One row a draw, with columns as `fit.params`.
    param_names : list of str
    ess : numpy.ndarray
        Each parameter's effective sample size.
    method : {"rejection", "nuts"}
        The sampler that made the draws.
    fit : Fit
    theta : numpy.ndarray
        The draws in the model's standardised parameters.

    Examples
    --------
    >>> import icfast
    >>> post = icfast.fit([0, 1, 2], [2, 3, None], family="exponential").posterior(rng=1)
    >>> bool(post.ess[0] > 2000)
    True
    """

    def __init__(self, fit: Fitted, theta: Floats, ess: Floats, method: str, whole: bool) -> None:
        self.fit, self.theta, self.ess, self.method = fit, theta, ess, method
        self.draws: Floats = fit.spec.to_reported(theta)
        self.param_names, self.spec, self.variance = fit.param_names, fit.spec, fit.variance
        self.estimate = fit.estimate._replace(theta=np.median(theta, axis=0), boundary=None)
        self._n_chains = CHAINS if whole else 1  # chains cut short are passed on as one

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Tabulate each parameter's mean, sd, median, equal-tailed interval and `ess`.

        The coefficients also have the median and interval of their ratio, named as in
        `Fit.summary`.

        Examples
        --------
        >>> import icfast
        >>> post = icfast.fit([0, 1, 2], [2, 3, None], family="exponential").posterior(rng=1)
        >>> list(post.summary().columns)
        ['mean', 'sd', 'median', 'ci_lower', 'ci_upper', 'ess']
        """
        import pandas as pd

        quantiles = np.quantile(self.draws, [0.5, *tail_probabilities(level)], axis=0)
        columns = {"mean": self.draws.mean(axis=0), "sd": self.draws.std(axis=0)}
        columns |= dict(zip(("median", "ci_lower", "ci_upper"), quantiles, strict=True))
        columns["ess"] = self.ess
        name, at = self.fit.spec.ratio_name, self.fit.spec.coef_at
        if self.fit.names:
            ratios = np.full_like(quantiles, np.nan)
            ratios[:, at] = as_ratio(quantiles[:, at], name)
            columns |= dict(zip((name, f"{name}_lower", f"{name}_upper"), ratios, strict=True))
        return pd.DataFrame(columns, index=self.param_names)

    def to_arviz(self, log_likelihood: bool = True) -> Any:
        """Convert for ArviZ, with one variable for each parameter.

        Parameters
        ----------
        log_likelihood : bool
            Whether to add each subject's log-likelihood under each draw, which `arviz.loo`
            needs. A row with `counts` is repeated, so that one subject is left out at a time.

        Examples
        --------
        >>> import icfast
        >>> post = icfast.fit([0, 1, 2], [2, 3, None], family="exponential").posterior(rng=1)
        >>> post.to_arviz().log_likelihood["event"].shape
        (4, 1000, 3)
        """
        arviz = require("arviz", "bayes")
        if taken := {"chain", "draw"} & set(self.param_names):
            raise ValueError(f"ArviZ keeps the name {taken.pop()!r}. Rename that covariate.")
        by_chain = self.draws.T.reshape(len(self.param_names), self._n_chains, -1).copy()
        groups = {"posterior": dict(zip(self.param_names, by_chain, strict=True))}
        if log_likelihood:
            groups["log_likelihood"] = {"event": self._pointwise().reshape(*by_chain.shape[1:], -1)}
        dims = {"event": ["subject"]} if "event" not in self.param_names else None
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(**groups, dims=dims)
        return arviz.from_dict(groups, dims=dims)

    def _printout(self) -> list[Any]:
        draws = f"posterior, from {len(self.draws):,} draws; 95% credible intervals"
        return [title(self.spec), draws, self.summary()]

    def _at(self, estimate: Estimate) -> Fitted:
        return replace(self.fit, estimate=estimate)

    def _point(self, quantity: Quantity) -> Floats:
        return self._quantiles(quantity, 0.5)

    def _limits(
        self, quantity: Quantity, level: float, link: str, rows: Any = None
    ) -> tuple[Floats, Floats]:
        low, high = self._quantiles(quantity, tail_probabilities(level))
        return low, high

    def _interval_line(self, level: float) -> str:
        return f"posterior medians; {100 * level:g}% credible intervals"

    def _has_wald_errors(self) -> bool:
        return False

    def _quantiles(self, quantity: Quantity, probabilities: Any) -> Floats:
        values = [quantity(self.estimate.at(theta)) for theta in self.theta]
        return np.quantile(values, probabilities, axis=0, method="nearest")  # some may be infinite

    def _pointwise(self) -> Floats:
        likelihood = self.fit.subject_likelihood()
        cohort = likelihood.subjects
        counts = cohort.row_counts()
        if len(self.theta) * counts.sum() > MAX_POINTWISE:
            raise ValueError(
                f"The log-likelihood of {counts.sum():,.0f} subjects under {len(self.theta):,} "
                f"draws is over the limit of {MAX_POINTWISE:,} values. Take fewer draws, or pass "
                "log_likelihood=False; with so many subjects, fit.aic is close to LOO."
            )
        rows = np.repeat(np.arange(len(cohort)), counts.astype(np.intp))
        pointwise = np.empty((len(self.theta), len(rows)))
        for terms, theta in zip(pointwise, self.theta, strict=True):
            terms[:] = likelihood.pointwise(theta)[rows]
        return pointwise
