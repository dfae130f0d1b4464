"""Scans of 100,000 subjects with 10 covariates, against one matrix product over the features.

Times include preparing the null model, the saddlepoints and the table. All features are null.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

import icfast
from bench import peers
from bench.case import Case, Data, Python
from bench.cohorts import cohort

N, N_FEATURES, N_DISTINCT = 100_000, 4_096, 256


def columns(n: int, kind: str, order: str) -> np.ndarray:
    """Rotations of a few drawn features, which are quicker to make than new ones."""
    rng = np.random.default_rng(1)
    if kind == "int8":
        drawn = rng.binomial(2, rng.uniform(0.05, 0.5, N_DISTINCT), (n, N_DISTINCT))
    else:
        drawn = rng.standard_normal((n, N_DISTINCT))
    drawn, features = drawn.astype(kind, order), np.empty((n, N_FEATURES), kind, order)
    for start in range(0, N_FEATURES, N_DISTINCT):
        features[:, start : start + N_DISTINCT] = np.roll(drawn, start, axis=0)
    return features


def scan_of(name: str, make: Callable[[int], object], **options: object) -> Python:
    def prepare(data: Data) -> Callable:
        return partial(icfast.scan, icfast.fit(**data, **options), make(len(data["X"])))

    return Python(name, prepare)


def dense(name: str, kind: str = "float64", order: str = "F", **options: object) -> Python:
    return scan_of(name, partial(columns, kind=kind, order=order), **options)


def product(order: str) -> Python:
    def prepare(data: Data) -> Callable:
        rows = np.random.default_rng(2).standard_normal((13, len(data["X"])))
        return partial(np.matmul, rows, columns(len(data["X"]), "float64", order))

    return Python("13-row product", prepare)


def bed(data: Data) -> Iterator[Callable]:
    from bed_reader import to_bed

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "variants.bed")
        to_bed(path, columns(len(data["X"]), "int8", "F"))
        yield partial(icfast.scan, icfast.fit(**data), path, in_order=True)


def rare_variants(n: int, share: float, layout: str = "csc") -> sparse.sparray:
    rng = np.random.default_rng(1)
    return sparse.random_array((n, N_FEATURES), density=share, format=layout, rng=rng).ceil()


def clustered(data: Data) -> Callable:
    n = len(data["X"])
    null = icfast.fit(**data, cluster=np.random.default_rng(3).permutation(n) // 4)
    return partial(icfast.scan, null, columns(n, "float64", "F"))


def case(name: str, contestants: list[Python], targets: dict | None = None) -> Case:
    title = f"scan {N:,} x {N_FEATURES:,}, {name}"
    return Case(title, partial(cohort, p=10), N, contestants, targets or {})


def dense_case(order: str) -> Case:
    ours = dense("icfast", order=order)
    others = [*peers.restricted(ours), product(order)]
    return case(f"float64, {order} order", [ours, *others], {"13-row product": (1 / 1.5, 1)})


FLOAT64 = dense("icfast, float64")
CASES = [
    *map(dense_case, "CF"),
    *(
        case(f"int8, {order} order", [dense("icfast", "int8", order), FLOAT64], {FLOAT64.name: 2})
        for order in "CF"
    ),
    case(".bed", [Python("icfast", bed, package="bed_reader"), FLOAT64], {FLOAT64.name: 2}),
    case(
        "sparse, 1% stored",
        [
            scan_of("icfast", partial(rare_variants, share=0.01)),
            scan_of("icfast, compressed rows", partial(rare_variants, share=0.01, layout="csr")),
            scan_of("icfast, 0.1% stored", partial(rare_variants, share=0.001)),
        ],
    ),
    case(
        "other null models",
        [
            dense("icfast"),
            *(dense(f"icfast, {name}", family=name) for name in ("spline", "semiparametric")),
            Python("icfast, clusters of 4", clustered),
        ],
    ),
]
