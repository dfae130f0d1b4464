"""Truncated draws with bounds for each row, and simulated cohorts."""

from collections.abc import Callable

import numpy as np

import icfast
from bench import peers
from bench.case import Case, Data, Python


def bounds(n: int) -> Data:
    rng = np.random.default_rng(0)
    lower = rng.uniform(0.1, 3.0, n)
    return {"lower": lower, "upper": lower + rng.uniform(0.1, 2.0, n)}


def draws_case(name: str, params: tuple, peer: str, draw: Callable, target: float | None) -> Case:
    """`draw(stats, lower, upper, rng)` does the same job with scipy.stats."""

    def with_icfast(data: Data) -> Callable:
        d, rng = getattr(icfast, name)(*params), np.random.default_rng(1)
        return lambda: d.sample(lower=data["lower"], upper=data["upper"], rng=rng)

    def with_scipy(data: Data) -> Callable:
        from scipy import stats

        rng = np.random.default_rng(1)
        return lambda: draw(stats, data["lower"], data["upper"], rng)

    ours = Python("icfast", with_icfast)
    return Case(
        f"truncated draws {name} 1,000,000",
        bounds,
        1_000_000,
        [ours, *peers.restricted(ours), Python(peer, with_scipy, package="scipy"), UNIFORMS],
        {peer: target} if target else {},
    )


def by_inversion(frozen: Callable) -> Callable:
    def draw(stats, lower, upper, rng):
        d = frozen(stats)
        return d.ppf(rng.uniform(d.cdf(lower), d.cdf(upper)))

    return draw


UNIFORMS = Python(
    "the uniform numbers alone",
    lambda data: lambda: np.random.default_rng(1).random(len(data["lower"])),
)


def simulate_case(own_visits: bool) -> Case:
    def contestant(method: str) -> Python:
        def prepare(data: Data) -> Callable:
            n = len(data["lower"])
            d, schedule = icfast.Weibull(1.5, 4 * data["upper"]), icfast.Schedule([2, 4, 7, 10], 1)
            if own_visits:
                schedule = schedule.realistic(n, jitter=0.5, missed=0.1, dropout=0.05, rng=0)
            return lambda: icfast.simulate(d, schedule, method=method, rng=1)

        return Python(f"icfast, {method}", prepare)

    name = f"simulate 1,000,000, {'own' if own_visits else 'shared'} visits"
    return Case(name, bounds, 1_000_000, [contestant("censor"), contestant("partition")])


CASES = [
    draws_case(
        "Normal",
        (0, 1),
        "scipy.stats.truncnorm",
        lambda stats, lower, upper, rng: stats.truncnorm.rvs(lower, upper, random_state=rng),
        20,
    ),
    draws_case(
        "Weibull",
        (1.5, 1),
        "scipy.stats.truncweibull_min",
        lambda stats, *bounds: stats.truncweibull_min.rvs(1.5, *bounds[:2], random_state=bounds[2]),
        3,
    ),
    draws_case("LogLogistic", (2, 1), "scipy.stats ppf", by_inversion(lambda s: s.fisk(2)), None),
    draws_case("Gamma", (2.5, 1), "scipy.stats ppf", by_inversion(lambda s: s.gamma(2.5)), None),
    draws_case(
        "Gompertz",
        (0.5, 0.25),
        "scipy.stats ppf",
        by_inversion(lambda s: s.gompertz(0.5, 0, 2)),
        None,
    ),
    simulate_case(own_visits=False),
    simulate_case(own_visits=True),
]
