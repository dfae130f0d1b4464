"""The result of `fit_path`."""

from __future__ import annotations

from dataclasses import replace
from numbers import Real
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from icfast._typing import Floats, UserData
from icfast.inference.printing import Printable
from icfast.optimize.newton import ConvergenceError
from icfast.penalised.signature import Signature
from icfast.penalised.solver import PathSolver
from icfast.penalised.track import Solution

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from icfast.distributions.base import Distribution


class Point(NamedTuple):
    solution: Solution
    theta: Floats  # the model's standardised parameters
    loglik: float
    held_out: list[float]  # each fold's log-likelihood


class Path(Printable):
    """Penalised fits at falling penalties, as `icfast.fit_path` returns them.

    There are no standard errors or p-values: after selection and shrinkage the usual ones are
    wrong. A method's `alpha` is any penalty, by default the chosen one; one that is not on the
    path is solved for, not interpolated.

    Attributes
    ----------
    names : list of str
        The columns of X.
    alphas, loglik, n_active : ndarray
        By penalty: the penalty, the log-likelihood, and the number of penalised features in use.
    coefs : ndarray
        Penalties by columns, in the units and with the signs of `icfast.fit`. An unpenalised
        level without events is infinite, as it is there.
    penalised : ndarray of bool
        Which columns the penalty applies to.
    cv_loglik, cv_se : ndarray or None
        By penalty: the held-out log-likelihood per subject, and the standard error, across folds,
        of its shortfall from the best one's.
    alpha, coef : float, ndarray or None
        The chosen fit: the best by `cv_loglik`, or the only one.
    alpha_1se : float or None
        The largest penalty whose shortfall is within one standard error.
    n_unscored : int
        Rows left out of `cv_loglik` because their event falls where the other folds give a
        spline or piecewise baseline no hazard, or give their group no finite estimate.
    n_dropped : int
        Rows left out by ``missing="drop"``.
    n_filled : int
        Missing values of features that were filled in.
    stop_reason : str or None
        Why the path ended before its last penalty, if it did.
    family, model : str
    l1_ratio : float

    Examples
    --------
    >>> import icfast, numpy as np
    >>> X = np.random.default_rng(0).normal(size=(60, 100))
    >>> times = np.exp(X[:, 0] + X[:, 1] / 2 + np.random.default_rng(1).normal(size=60) / 4)
    >>> path = icfast.fit_path(times, times, X, family="lognormal")
    >>> list(path.summary(path.alpha_1se).index[:2])
    ['x0', 'x1']
    >>> path.predict_survival(X[:4], [1, 2]).shape
    (4, 2)
    """

    def __init__(
        self,
        solver: PathSolver,
        points: list[Point],
        fold_sizes: Floats,
        n_unscored: int,
        stop_reason: str | None,
    ) -> None:
        spec, p = solver.model, solver.model.n_coef
        self._solver, self._points, self.stop_reason = solver, points, stop_reason
        self.n_unscored = n_unscored
        self.family, self.model, self.l1_ratio = spec.family, spec.kind, solver.l1_ratio
        self.names, self.n_dropped = list(spec.encoding.names), solver.cohort.n_dropped
        self.n_filled = solver.filler.n_filled
        self.alphas = np.array([point.solution.alpha for point in points])
        self.loglik = np.array([point.loglik for point in points])
        self.coefs = np.array([solver.coef(point.theta) for point in points])
        self.penalised = ~np.isin(np.arange(p), solver.unpenalised)
        self.n_active = ((self.coefs != 0) & self.penalised).sum(axis=1)
        self.cv_loglik: Floats | None = None
        self.cv_se: Floats | None = None
        self.alpha_1se: float | None = None
        self.alpha = float(self.alphas[0]) if len(points) == 1 else None
        if len(fold_sizes):
            self._choose(np.array([point.held_out for point in points]), fold_sizes)

    @property
    def coef(self) -> Floats | None:
        return None if self.alpha is None else self.coef_at(self.alpha)

    def coef_at(self, alpha: float) -> Floats:
        """The coefficients at any penalty."""
        return self._solver.coef(self._solve(alpha)[1])

    def signature(self, alpha: float | None = None) -> Signature:
        """The fit at one penalty, which needs only its own columns and holds no subject's data."""
        return self._at(alpha).without_rows(self._solver.filler)

    def save(self, path: str | PathLike[str], alpha: float | None = None) -> None:
        """Write the `signature` as JSON that `icfast.load` reads."""
        self.signature(alpha).save(path)

    def summary(self, alpha: float | None = None) -> pd.DataFrame:
        """The columns in use, as `Signature.summary` gives them."""
        return self._at(alpha).summary()

    def distribution(
        self, X: UserData, *, alpha: float | None = None, **keywords: UserData
    ) -> Distribution:
        """Each row's distribution, with the keywords of `Fit.distribution`."""
        return self._at(alpha).distribution(X, **keywords)

    def predict_survival(
        self, X: UserData, times: UserData, *, alpha: float | None = None, **keywords: UserData
    ) -> Floats:
        """The probability of no event by each time, as rows by times."""
        return self._at(alpha).predict_survival(X, times, **keywords)

    def predict_quantile(
        self, X: UserData, q: UserData, *, alpha: float | None = None, **keywords: UserData
    ) -> Floats:
        """The time by which a proportion q have had the event, as rows by q."""
        return self._at(alpha).predict_quantile(X, q, **keywords)

    def predict_risk(
        self, X: UserData, *, alpha: float | None = None, **keywords: UserData
    ) -> Floats:
        """Each row's risk score, as `Signature.predict_risk` gives it."""
        return self._at(alpha).predict_risk(X, **keywords)

    def plot_cv(self, ax: Axes | None = None) -> Axes:
        """Draw the held-out log-likelihood against the penalty, with `alpha` and `alpha_1se`."""
        from icfast.plots.path import plot_cv

        if self.cv_loglik is None or self.cv_se is None:
            raise ValueError("With cv=None there is no held-out score. Fit again with cv=5.")
        chosen = {"Best": self.alpha, "Within one standard error": self.alpha_1se}
        return plot_cv(self.alphas, self.cv_loglik, self.cv_se, chosen, ax)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each feature's coefficient, per standard deviation, against the penalty."""
        from icfast.plots.path import plot_path

        spec, used = self._solver.model, np.flatnonzero(self.coefs.any(axis=0) & self.penalised)
        per_sd = self.coefs[:, used] / spec.scaling[1, used]
        names = [self.names[j] for j in used]
        return plot_path(self.alphas, per_sd, names, self.alpha, spec.ratio_name, ax)

    def _printout(self) -> list[str]:
        lines = [
            f"Penalised {self.family} ({self.model}) path, l1_ratio={self.l1_ratio:g}: "
            f"{len(self.names):,} columns, {len(self.alphas)} penalties from "
            f"{self.alphas[0]:.4g} to {self.alphas[-1]:.4g}."
        ]
        if self._solver.note:
            lines.append(self._solver.note)
        if self.n_dropped:
            lines.append(f"{self.n_dropped:,} rows with missing values were dropped.")
        if self.n_filled:
            is_plain = self.penalised.all() and self._solver.model.n_strata == 1
            given = "" if is_plain else ", given any strata and unpenalised columns"
            lines.append(
                f"{self.n_filled:,} missing values were replaced by their features' means{given}."
            )
        if self.n_unscored:
            lines.append(
                f"{self.n_unscored:,} held-out rows were not scored: the other folds have no "
                "hazard there, or no finite estimate for their group."
            )
        if self.stop_reason:
            lines.append(self.stop_reason)
        if self.alpha is not None:
            at = self.alphas.tolist().index(self.alpha)
            n = int(self.n_active[at])
            lines.append(f"Chosen: alpha={self.alpha:.4g}, with {n:,} feature{'s' * (n != 1)}.")
            if at == len(self.alphas) - 1 > 0 and not self.stop_reason:
                lines.append("That is the last penalty: a smaller alpha_min_ratio may do better.")
        return lines

    def _choose(self, totals: Floats, sizes: Floats) -> None:
        totals, sizes = totals[:, sizes > 0], sizes[sizes > 0]
        self.cv_loglik = totals.sum(axis=1) / sizes.sum()
        best = int(self.cv_loglik.argmax())
        shortfall = self.cv_loglik[best] - self.cv_loglik
        with np.errstate(invalid="ignore", over="ignore"):
            spread = ((totals[best] - totals) / sizes - shortfall[:, None]) ** 2
        self.cv_se = np.sqrt(np.average(spread, axis=1, weights=sizes) / max(len(sizes) - 1, 1))
        self.cv_se[np.isnan(self.cv_se)] = np.inf
        self.alpha = float(self.alphas[best])
        near = (shortfall <= self.cv_se) & np.isfinite(self.cv_se)
        self.alpha_1se = float(self.alphas[near.argmax()])

    def _at(self, alpha: float | None) -> Signature:
        (solution, theta), solver = self._solve(alpha), self._solver
        chosen = float(alpha if alpha is not None else self.alpha or 0.0)
        model, n_obs = replace(solver.model, limit=solver.limit), solver.cohort.n_obs
        for_new_rows = solver.filler, solver.population(solution, theta)
        return Signature.of(
            model, theta, self.penalised, chosen, self.l1_ratio, n_obs, *for_new_rows
        )

    def _solve(self, alpha: Any) -> tuple[Solution, Floats]:
        alpha = self.alpha if alpha is None else alpha
        if alpha is None:
            raise ValueError(
                "With cv=None no penalty was chosen. Pass alpha=, such as one of alphas."
            )
        if not (isinstance(alpha, Real) and 0 <= float(alpha) < np.inf):
            raise ValueError(f"alpha must be a finite number, not negative; got {alpha!r}.")
        point = self._points[max(int((self.alphas >= alpha).sum()) - 1, 0)]
        if point.solution.alpha == alpha:
            return point.solution, point.theta
        solver = self._solver
        tracks = solver.tracks([solver.cohort.row_weights()], point.solution)
        theta = solver.advance(tracks, solver.gradients(tracks), float(alpha))
        if theta is None:
            raise ConvergenceError(f"No maximum was found at alpha={alpha:.4g}. Use a larger one.")
        return tracks[0].solution, theta
