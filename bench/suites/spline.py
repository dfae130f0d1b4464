"""Spline and piecewise fits. Each library places its own knots, so log-likelihoods differ."""

from collections.abc import Callable
from functools import partial

from bench import peers
from bench.case import Case, Data, Python
from bench.cohorts import cohort

DF = 3


def surpyval_spline(data: Data) -> Callable:
    import surpyval

    fitter, bounds = surpyval.RoystonParmarRegression(df=DF), peers.surpyval_bounds(data)

    def call() -> tuple:
        model = fitter.fit(Z=data["X"], **bounds)
        return model, model.standard_errors()

    return call


SPLINE = peers.icfast_fit(family="spline", df=DF)
SURPYVAL = Python("SurPyval", surpyval_spline, lambda result: -result[0].neg_ll(), "surpyval")

CASES = [
    Case(
        "fit spline 10,000 x 5", partial(cohort, p=5), 10_000, [SPLINE, SURPYVAL], {"SurPyval": 30}
    ),
    Case("fit spline 200 x 3", partial(cohort, p=3), 200, [SPLINE, SURPYVAL], small_n=200),
    Case("fit spline 1,000,000 x 10", partial(cohort, p=10), 1_000_000, [SPLINE]),
    Case(
        "fit piecewise 1,000,000 x 10",
        partial(cohort, p=10),
        1_000_000,
        [peers.icfast_fit(family="piecewise")],
    ),
]
