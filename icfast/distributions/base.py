"""What every distribution can do, built on the little that a family supplies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from icfast._kernels.base.row_model import RowModel
from icfast._kernels.threads import thread_count
from icfast._typing import Floats, Mask, UserData
from icfast.distributions import generic
from icfast.distributions.blocks import in_blocks, shaped
from icfast.distributions.evaluation import INFINITY, LARGEST, ONE, ZERO, run_kernel
from icfast.distributions.parameters import Batch, brief, read_times, require
from icfast.inputs.bounds import read_bounds
from icfast.inputs.numbers import as_floats

MAX_DAYS = 1_000_000


class Distribution(Batch):
    """A family of event times. Parameters broadcast against every argument, as in NumPy.

    A family declares each `Parameter` in its class body, passes them to ``__init__`` by name in
    its constructor's order, and supplies `_kernel` (or, having none, `_log_prob`). It should
    supply `_inverse_cumulative_hazard`, and may replace any other method below that starts with
    an underscore by a closed form. Those get validated arrays, which broadcast against the
    parameters, and run with floating-point warnings off.

    Examples
    --------
    >>> import icfast
    >>> d = icfast.Weibull(shape=1.5, scale=[4.0, 8.0])
    >>> d.log_prob(2, 5).round(4)
    array([-0.7875, -1.3006])
    >>> d[:, None].survival([1, 2, 5]).shape
    (2, 3)
    """

    positive = True
    """Whether times are positive, so that a lower bound of 0 is an open end."""

    _full_support = False  # whether every interval is known to have some probability
    _kinks: Floats = np.empty(0)  # the times at which the hazard is not smooth

    def log_prob(self, lower: UserData, upper: UserData, *, n_threads: int | None = None) -> Floats:
        """log P(lower < T <= upper), or the log density where ``lower == upper``.

        Parameters
        ----------
        lower, upper : array_like
            A missing or infinite bound is an open end.
        n_threads : int, optional
            Every core by default. The result does not depend on it.
        """
        return self._read_log_prob(lower, upper, 0, n_threads)[0]

    def log_prob_grad(
        self, lower: UserData, upper: UserData, *, n_threads: int | None = None
    ) -> tuple[Floats, ...]:
        """``logp, grad``, where ``grad[..., j]`` is by the j-th constructor parameter."""
        return self._read_log_prob(lower, upper, 1, n_threads)

    def log_prob_hess(
        self, lower: UserData, upper: UserData, *, n_threads: int | None = None
    ) -> tuple[Floats, ...]:
        """``logp, grad, hess``, where ``hess[..., j, k]`` is by the j-th and k-th parameters."""
        return self._read_log_prob(lower, upper, 2, n_threads)

    def cumulative_hazard(self, t: UserData) -> Floats:
        """-log P(T > t)."""
        return self._at_times(t, _hazard_by)

    def survival(self, t: UserData) -> Floats:
        """P(T > t)."""
        return self._at_times(t, lambda d, t: np.exp(-_hazard_by(d, t)))

    def cdf(self, t: UserData) -> Floats:
        """P(T <= t)."""
        return self._at_times(t, lambda d, t: -np.expm1(-_hazard_by(d, t)))

    def hazard(self, t: UserData) -> Floats:
        """The density over the survival function; at 0 and at infinity, its limit."""
        return self._at_times(
            t, lambda d, t: np.where(t < d._origin, 0.0, d._hazard(np.maximum(t, d._origin)))
        )

    def quantile(self, q: UserData) -> Floats:
        """The time by which a proportion `q` of events have happened."""
        q = as_floats(q, "q")
        require((q >= 0) & (q <= 1), "q", "a probability, from 0 to 1")
        return in_blocks(
            lambda d, q: d._inverse_cumulative_hazard(-np.log1p(-q)),
            self,
            [q],
            self._broadcast(q=q),
        )

    @np.errstate(all="ignore")
    def mean(self) -> Floats:
        """E[T], which may be infinite."""
        return shaped(self._mean(), self.batch_shape)

    @np.errstate(all="ignore")
    def restricted_mean(self, t: UserData) -> Floats:
        """E[min(T, t)]: for positive times, the area under the survival curve up to `t`."""
        t, shape = self._read_times(t)
        return shaped(np.minimum(t, self._restricted_mean(np.maximum(t, self._origin))), shape)

    @np.errstate(all="ignore")
    def sample(
        self,
        size: int | Sequence[int] | None = None,
        lower: UserData = None,
        upper: UserData = None,
        rng: Any = None,
        *,
        n_threads: int | None = None,
    ) -> Floats:
        """Draw T given ``lower < T <= upper``; where ``lower == upper``, that time.

        Parameters
        ----------
        size : int or tuple of int, optional
            The result's shape. By default, that to which parameters and bounds broadcast.
        lower, upper : array_like, optional
            Open by default.
        rng : numpy.random.Generator or int, optional
            A generator, or a seed for one.
        n_threads : int, optional
            Every core by default. The draws do not depend on it.

        Examples
        --------
        >>> import icfast
        >>> draws = icfast.Normal(0, 1).sample(1000, lower=200, rng=1)
        >>> bool(200 < draws.min() < draws.max() < 200.1)
        True
        """
        lower, upper, shape = self._sample_window(size, lower, upper, n_threads)
        thread_count(n_threads)
        uniform = np.random.default_rng(rng).random(shape)
        return self._draw(lower, upper, uniform, n_threads)[()]

    def given(self, t: UserData) -> Distribution:
        """The distribution of T given T > t, on the same time axis and with the same methods.

        Examples
        --------
        >>> import icfast
        >>> print(icfast.Exponential(0.5).given(3).mean().round(10))
        5.0
        """
        return Conditional(self, t)

    def discretise(self, days: UserData) -> Floats:
        """Give the probability that the event falls k calendar days after the origin's day.

        The origin is uniform within its day, as epidemic models need, so this is not
        P(k < T <= k + 1). The probabilities are not rescaled to add up to 1.

        Parameters
        ----------
        days : int or array_like
            A number n, for k from 0 to n - 1; or the values of k. They make the last axis.

        Examples
        --------
        >>> import icfast
        >>> icfast.Exponential(1.0).discretise(3).round(4)  # the first is exp(-1)
        array([0.3679, 0.3996, 0.147 ])
        """
        days = as_floats(days, "days")
        whole = (days == np.floor(days)) & (abs(days) <= MAX_DAYS) & ((days > 0) | (days.ndim == 1))
        require(whole, "days", f"a count up to {MAX_DAYS:,}, or a flat list of whole days")
        return self[..., None]._by_day(days if days.ndim else np.arange(float(days)))

    def _by_day(self, days: Floats) -> Floats:
        from icfast._kernels.combining.origin import UncertainOrigin

        try:
            kernel = UncertainOrigin(self._kernel(), self.positive)
        except NotImplementedError:
            return self._by_day_from_means(days)
        bounds, logp = np.maximum([days, days + 1], self._origin), np.empty(self._broadcast(k=days))
        run_kernel(kernel, [*bounds, *self._inputs(), ONE, ZERO], [logp], None)
        return np.exp(logp)

    def _by_day_from_means(self, days: Floats) -> Floats:
        """A second difference, which loses digits in the tails."""
        before, at, after = (self.restricted_mean(days + k) for k in (-1, 0, 1))
        return np.maximum(2 * at - before - after, 0.0)

    def _impute(self, lower: Floats, upper: Floats, rng: Any, n_threads: int | None) -> Floats:
        """The modelled time, given what was recorded."""
        return self.sample(None, lower, upper, rng, n_threads=n_threads)

    def _kernel(self) -> RowModel:
        """The row kernel, which gives the log-probability and its derivatives."""
        raise NotImplementedError

    def _inputs(self) -> Sequence[Floats]:
        """The kernel's inputs; each broadcasts to `batch_shape`."""
        return list(self._values.values())

    def _log_prob(
        self, lower: Floats, upper: Floats, order: int = 0, n_threads: int | None = None
    ) -> tuple[Floats, ...]:
        """The log-probability of canonical bounds, and its derivatives up to `order`."""
        terms = self._held_terms(lower, upper, order, n_threads)
        if not self._factored:
            return terms
        for k, term in enumerate(terms[1:], 1):
            for index in np.ndindex(term.shape[-k:]):
                if power := index.count(term.shape[-1] - 1):  # the factored parameter is the last
                    term[..., *index] = self._times_factor(term[..., *index], -power)
        return terms

    def _held_terms(
        self, lower: Floats, upper: Floats, order: int, n_threads: int | None = None
    ) -> tuple[Floats, ...]:
        """The kernel's own, with derivatives by the parameters as they are held."""
        kernel, shape = self._kernel(), self._broadcast(lower=lower, upper=upper)
        terms: tuple[Floats, ...] = (np.empty(shape),)
        for _ in range(order):
            terms += (np.empty((*terms[-1].shape, kernel.n_params)),)
        run_kernel(kernel, [lower, upper, *self._inputs()], terms, n_threads)
        return terms

    def _cumulative_hazard(self, t: Floats) -> Floats:
        """At times from the origin to infinity, both included."""
        (log_survival,) = self._log_prob(np.minimum(t, LARGEST), INFINITY)
        hazard = np.subtract(0.0, log_survival, out=log_survival)
        np.maximum(hazard, 0.0, out=hazard)  # a quadrature's error can put survival above 1
        if (endless := t == np.inf).any():
            return np.where(endless & self._always_happens(), np.inf, hazard)
        return hazard

    def _log_cdf(self, t: Floats) -> Floats:
        """At times after the origin."""
        return self._log_prob(np.array(self._origin), t)[0]

    def _always_happens(self) -> Mask | bool:
        """Whether the event is certain; if not, the hazard has ceased by the largest double."""
        return True

    def _hazard(self, t: Floats) -> Floats:
        """This form loses digits as the cumulative hazard grows, and has no limits at the ends."""
        return np.exp(self._log_prob(t, t)[0] + self._cumulative_hazard(t))

    def _inverse_cumulative_hazard(self, hazard: Floats) -> Floats:
        """The first time at which the cumulative hazard reaches `hazard`; inf if it never does."""
        return generic.invert_cumulative_hazard(self, hazard)

    def _panel_edges(self, t: Floats) -> Floats:
        """Increasing rows of times, before which survival is 1 and after which no area is left by
        `t`, and between which it has no steep fall."""
        return self._inverse_cumulative_hazard(generic.PANEL_HAZARDS[:, None])

    def _mean(self) -> Floats:
        return self._restricted_mean(INFINITY)

    def _restricted_mean(self, t: Floats) -> Floats:
        return generic.restricted_mean(self, t)

    def _draw(self, lower: Floats, upper: Floats, uniform: Floats, n_threads: int | None) -> Floats:
        """The `uniform` quantiles within the bounds. `uniform` has the result's shape, lies in
        [0, 1) and may be overwritten."""
        return generic.draw(self, lower, upper, uniform, n_threads)

    @property
    def _origin(self) -> float:
        return 0.0 if self.positive else -np.inf

    def _invert(
        self, kernel: RowModel, lower: Floats, upper: Floats, given: Floats, n_threads: int | None
    ) -> Floats:
        """Overwrite `given`, the last input of a kernel of draws or quantiles, with its times."""
        run_kernel(kernel, [lower, upper, *self._inputs(), given], [given], n_threads)
        return given

    def _quantile_by(self, kernel: RowModel, level: Floats) -> Floats:
        level = np.broadcast_to(level, self._broadcast(level=level)).copy()
        return self._invert(kernel, ZERO, INFINITY, level, None)

    def _read_log_prob(
        self, lower: UserData, upper: UserData, order: int, n_threads: int | None
    ) -> tuple[Floats, ...]:
        if n_threads is not None:
            thread_count(n_threads)  # refused also when the input is too small for threads
        lower, upper = read_bounds(lower, upper, positive=self.positive, n_threads=n_threads)
        terms = self._log_prob(lower, upper, order, n_threads)
        return (terms[0][()], *terms[1:])

    def _at_times(self, given: UserData, curve: Callable[[Distribution, Floats], Floats]) -> Floats:
        t, shape = self._read_times(given)
        return in_blocks(curve, self, [t], shape)

    def _read_times(self, given: UserData) -> tuple[Floats, tuple[int, ...]]:
        t = read_times(given)
        return t, self._broadcast(t=t)

    def _sample_window(
        self,
        size: int | Sequence[int] | None,
        lower: UserData,
        upper: UserData,
        n_threads: int | None,
    ) -> tuple[Floats, Floats, tuple[int, ...]]:
        """The validated bounds of `sample`, and the shape of its draws."""
        lower, upper = self._origin if lower is None else lower, np.inf if upper is None else upper
        lower, upper = read_bounds(lower, upper, positive=self.positive, n_threads=n_threads)
        return lower, upper, self._sample_shape(size, lower=lower, upper=upper)

    def _sample_shape(self, size: int | Sequence[int] | None, **arrays: Floats) -> tuple[int, ...]:
        needed = self._broadcast(**arrays)
        if size is None:
            return needed
        try:
            return np.broadcast_to(np.broadcast_to(0, needed), size).shape
        except (TypeError, ValueError):
            raise ValueError(
                f"size must be a whole number or a shape to which the rows' shape {needed} "
                f"broadcasts; got {size!r}. Leave it out for one draw a row."
            ) from None


class Conditional(Distribution):
    """T given T > start. Derivatives are by the parameters of the `whole` distribution."""

    def __init__(self, whole: Distribution, start: UserData) -> None:
        start, self._batch_shape = whole._read_times(start)
        require(
            np.asarray(whole.cumulative_hazard(start) < np.inf),
            "The time given",
            "one that can pass without the event",
        )
        self.whole, self.positive, self._kinks = whole, whole.positive, whole._kinks
        self._values = {"start": np.asarray(np.maximum(start, whole._origin))}

    def __repr__(self) -> str:
        return f"{self.whole!r}.given({brief(self._start)})"

    @property
    def _start(self) -> Floats:
        return self._values["start"]

    def _select(self, shape: tuple[int, ...], key: Any, new_shape: tuple[int, ...]) -> Self:
        part = super()._select(shape, key, new_shape)
        part.whole = self.whole._select(shape, key, new_shape)
        return part

    def _log_prob(
        self, lower: Floats, upper: Floats, order: int = 0, n_threads: int | None = None
    ) -> tuple[Floats, ...]:
        self._broadcast(lower=lower, upper=upper)
        past = upper <= self._start
        lower, upper = np.maximum(lower, self._start), np.where(past, np.inf, upper)
        inside = self.whole._log_prob(lower, upper, order, n_threads)
        beyond = self.whole._log_prob(self._start, INFINITY, order, n_threads)
        logp, *derivatives = (np.subtract(a, b, out=a) for a, b in zip(inside, beyond, strict=True))
        return (np.where(past, -np.inf, logp), *derivatives)

    def _cumulative_hazard(self, t: Floats) -> Floats:
        at_start = self.whole._cumulative_hazard(self._start)
        gain = np.where(t <= self._start, 0.0, self.whole._cumulative_hazard(t) - at_start)
        gain = np.broadcast_to(gain, self._broadcast(t=t)).copy()
        # Soon after the start the difference cancels, but the interval's probability does not.
        rows = np.flatnonzero(
            (gain < 0.01 * np.minimum(at_start, 50)) & (t > self._start) & (t < np.inf)
        )
        if rows.size:
            part, soon = self._rows(gain.shape, rows), np.broadcast_to(t, gain.shape).flat[rows]
            gain.flat[rows] = -np.log1p(-np.exp(part._log_prob(part._start, soon)[0]))
        return gain

    def _hazard(self, t: Floats) -> Floats:
        return np.where(t < self._start, 0.0, self.whole._hazard(t))

    def _inverse_cumulative_hazard(self, hazard: Floats) -> Floats:
        total = self.whole._cumulative_hazard(self._start) + hazard
        t = np.maximum(self.whole._inverse_cumulative_hazard(total), self._start)
        return np.where(hazard == 0, self._start, t)

    def _restricted_mean(self, t: Floats) -> Floats:
        area, hazard = self.whole._restricted_mean, self.whole._cumulative_hazard(self._start)
        mean = self._start + (area(t) - area(self._start)) * np.exp(hazard)
        cancels = (hazard > 7) | ((hazard < 1e-12) & (self._start < 0))  # in either tail
        mean = np.where(cancels, generic.restricted_mean(self, t, cancels), mean)
        return np.where(t <= self._start, t, mean)

    def _draw(self, lower: Floats, upper: Floats, uniform: Floats, n_threads: int | None) -> Floats:
        require(np.asarray(upper > self._start), "upper", "later than the time given")
        return self.whole._draw(np.maximum(lower, self._start), upper, uniform, n_threads)


def _hazard_by(d: Distribution, t: Floats) -> Floats:
    return d._cumulative_hazard(np.maximum(t, d._origin))
