"""Maximum-likelihood regression for the location-scale families.

Every model is z = slope * y + x'b + a for a link's z, with y time or log time. The fit is made in
(b, a, slope), where the untruncated log-likelihood is concave, with x and y centred.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import fsum, inf, isfinite, log, sqrt
from typing import NamedTuple

from . import distributions
from .intervals import Interval, close_bounds, log_prob, log_time_interval, time_interval
from .links import Link
from .newton import Matrix, Vector, dot, maximise

FAMILIES: dict[str, tuple[type[distributions.LocationScale], tuple[str, ...]]] = {
    "exponential": (distributions.Exponential, ("aft", "ph")),
    "weibull": (distributions.Weibull, ("aft", "ph")),
    "lognormal": (distributions.LogNormal, ("aft",)),
    "loglogistic": (distributions.LogLogistic, ("aft", "po")),
    "normal": (distributions.Normal, ("aft",)),
    "logistic": (distributions.Logistic, ("aft",)),
    "extreme": (distributions.ExtremeValue, ("aft",)),
}


@dataclass(frozen=True)
class Fit:
    """A fitted model; `fit` says what `params` holds."""

    coef: Vector
    se: Vector
    params: Vector
    cov: Matrix
    loglik: float
    n_iter: int


class _Row(NamedTuple):
    """One term of the log-likelihood. A truncation window is a row with a negative weight."""

    interval: Interval
    x: Vector
    weight: float
    y_offset: float
    z_offset: float


def fit(
    lower: Iterable[float | None],
    upper: Iterable[float | None],
    X: Iterable[Iterable[float]] | None = None,
    family: str = "weibull",
    model: str = "aft",
    counts: Iterable[float] | None = None,
    offset: Iterable[float] | None = None,
    entry: Iterable[float] | None = None,
    cutoff: Iterable[float] | None = None,
) -> Fit:
    """Fit a regression by Newton's method; the arguments are `icfast.fit`'s, one value a row.

    Returns
    -------
    Fit
        Its `params` are the coefficients, then the intercept, then (except for the exponential)
        log sigma for ``"aft"``, where log T or T is ``intercept + x'coef + sigma * error``, or log
        shape for ``"ph"`` and ``"po"``, where the log cumulative hazard or log odds of the event
        is ``intercept + shape * log t + x'coef``. The offset is added to ``x'coef``.

    Raises
    ------
    ArithmeticError
        If no maximum is reached. A maximum at infinity is not always noticed.

    Examples
    --------
    >>> from math import exp, inf
    >>> result = fit([0, 1, 2], [2, 3, inf], family="exponential", model="ph")
    >>> round(exp(result.params[0]), 6)
    0.423649
    """
    if family not in FAMILIES or model not in FAMILIES[family][1]:
        raise ValueError(f"The reference has no {model!r} model for the family {family!r}.")
    distribution = FAMILIES[family][0]
    to_axis = log_time_interval if distribution.log_time else time_interval
    bounds = [close_bounds(*pair) for pair in zip(lower, upper, strict=True)]
    n = len(bounds)
    covariates = [[] for _ in bounds] if X is None else [list(map(float, x)) for x in X]
    x_centre = [fsum(column) / n for column in zip(*covariates, strict=True)]

    rows, jacobian = [], 0.0
    columns = _column(counts, 1, n), _column(offset, 0, n)
    windows = map(close_bounds, _column(entry, -inf, n), _column(cutoff, inf, n))
    for (low, high), x, count, shift, window in zip(
        bounds, covariates, *columns, windows, strict=True
    ):
        if count == 0:
            continue
        x = [value - centre for value, centre in zip(x, x_centre, strict=True)] + [1.0]
        offsets = (shift, 0.0) if model == "aft" else (0.0, shift)
        if high <= window[0] or low > window[1] or high > low == window[1]:
            raise ValueError(f"({low}, {high}] is outside its window {window}; check the row.")
        rows.append(_Row(to_axis(max(low, window[0]), min(high, window[1])), x, count, *offsets))
        if window != (-inf, inf):
            rows.append(_Row(to_axis(*window), x, -count, *offsets))
        if distribution.log_time and low == high:
            jacobian -= count * log(low)

    ys = [y - row.y_offset for row in rows for y in row.interval[:2] if isfinite(y)]
    y_centre = fsum(ys) / len(ys)
    start = [0.0] * len(x_centre) + [-fsum(row.z_offset for row in rows) / len(rows)]
    if family != "exponential":
        start.append(2 / (max(abs(y - y_centre) for y in ys) or 1))  # every |z| starts below 2
    point, loglik, cov, n_iter = maximise(
        lambda point: _log_likelihood(distribution.link, rows, y_centre, point), start
    )

    params, derivatives = _reported(point, x_centre, y_centre, model)
    cov = [[dot(u, [dot(row, v) for row in cov]) for v in derivatives] for u in derivatives]
    se = [sqrt(cov[j][j]) for j in range(len(x_centre))]
    return Fit(params[: len(se)], se, params, cov, loglik + jacobian, n_iter)


def _column(values: Iterable[float] | None, default: float, n: int) -> Vector:
    return [default] * n if values is None else list(map(float, values))


def _log_likelihood(
    link: Link, rows: list[_Row], y_centre: float, point: Vector
) -> tuple[float, Vector, Matrix]:
    """The value, gradient and information (lower triangle) at b, a and, if it is free, slope."""
    k = len(rows[0].x)
    slope = point[k] if len(point) > k else 1.0
    if slope <= 0:
        return -inf, [], []
    values = []
    gradient = [0.0] * (k + 1)
    information = [[0.0] * (i + 1) for i in range(k + 1)]
    for interval, x, count, y_offset, z_offset in rows:
        eta = dot(x, point) + z_offset
        term = log_prob(link, interval, y_centre + y_offset - eta / slope, slope)
        if not isfinite(term.value):
            return -inf, [], []
        values.append(count * term.value)
        mixed = (term.ms - eta * term.mm) / slope  # the slope stretches z - eta, not z
        for i, x_i in enumerate(x):
            gradient[i] += count * term.m * x_i
            information[k][i] -= count * mixed * x_i
            row, weight = information[i], count * term.mm * x_i
            for j in range(i + 1):
                row[j] -= weight * x[j]
        gradient[k] += count * (term.s - eta * term.m) / slope
        information[k][k] -= count * (term.ss - eta * (2 * term.ms - eta * term.mm)) / slope**2
    return fsum(values), gradient[: len(point)], information[: len(point)]


def _reported(
    point: Vector, x_centre: Vector, y_centre: float, model: str
) -> tuple[Vector, Matrix]:
    """The parameters as `fit` reports them, and each one's derivatives by `point`."""
    p = len(x_centre)
    slope = point[p + 1] if len(point) > p + 1 else 1.0
    params = [*point[:p], point[p] - dot(x_centre, point) - slope * y_centre, log(slope)]
    derivatives = [[float(i == j) for j in range(p + 2)] for i in range(p)]
    derivatives.append([*(-centre for centre in x_centre), 1.0, -y_centre])
    derivatives.append([0.0] * (p + 1) + [1 / slope])
    if model == "aft":  # divide by -slope, to solve z = slope * y + x'b + a for y
        for i in range(p + 1):
            params[i] /= -slope
            derivatives[i] = [-d / slope for d in derivatives[i]]
            derivatives[i][-1] -= params[i] / slope
        params[-1], derivatives[-1][-1] = -log(slope), -1 / slope
    return params[: len(point)], [row[: len(point)] for row in derivatives[: len(point)]]
