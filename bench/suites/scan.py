"""Scans of 100,000 subjects with 10 covariates, against one matrix product over the features.

Times include preparing the null model, the saddlepoints and the table. All features are null.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
from scipy import sparse

import icfast
from bench import peers
from bench.case import Case, Data, Python
from bench.cohorts import cohort

N, N_FEATURES, N_DISTINCT, N_SETS = 100_000, 4_096, 256, 200
LIBRARIES = {".pgen": "pgenlib", ".bgen": "bgen", ".bcf": "cyvcf2", ".vcf.gz": "cyvcf2"}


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


def of_file(
    name: str,
    ending: str,
    n_variants: int,
    has_dosages: bool,
    use: Callable | None = None,
    **options: object,
) -> Python:
    """A scan of a genotype file, or some other use of it."""

    def prepare(data: Data) -> Iterator[Callable]:
        from tests.genotype_files import write_genotypes

        n, rng = len(data["X"]), np.random.default_rng(1)
        values = rng.binomial(2, rng.uniform(0.05, 0.5, 32), (n, 32))
        if has_dosages:  # a fifth are uncertain
            values = abs(values - rng.integers(0, 32, (n, 32)) / 128 * (rng.random((n, 32)) < 0.2))
        with tempfile.TemporaryDirectory() as folder:
            path, ids = Path(folder, f"variants{ending}"), [f"s{i}" for i in range(n)]
            write_genotypes(path, values, ids, n_variants=n_variants)
            scan = partial(icfast.scan, icfast.fit(**data), in_order=True, **options)
            yield partial(use or scan, path)

    return Python(name, prepare, package=LIBRARIES.get(ending))


def read_alone(has_dosages: bool, path: Path) -> None:
    """Decode every variant with the format's library, into memory that is reused."""
    library = import_module(LIBRARIES["".join(path.suffixes)])
    if path.suffix == ".pgen":
        with library.PgenReader(bytes(path)) as file:
            row = np.empty(file.get_raw_sample_ct(), np.float32 if has_dosages else np.int8)
            for k in range(file.get_variant_ct()):
                (file.read_dosages if has_dosages else file.read)(k, row)
    elif path.suffix == ".bgen":
        for variant in library.BgenReader(path):
            _ = variant.alt_dosage
    else:
        for record in library.VCF(str(path)):
            _ = record.format("DS") if has_dosages else record.gt_types


def format_case(ending: str, n_variants: int, has_dosages: bool) -> Case:
    """The target is 1.5 times the longer of the reader alone and a scan of a .bed file."""
    contestants = [
        of_file("icfast", ending, n_variants, has_dosages),
        of_file("reader alone", ending, n_variants, has_dosages, partial(read_alone, has_dosages)),
        of_file("icfast, .bed", ".bed", n_variants, False),
    ]
    title = f"scan {N:,} x {n_variants:,}, {ending} of {'dosages' if has_dosages else 'calls'}"
    targets = {("reader alone", "icfast, .bed"): 1 / 1.5}
    return Case(title, partial(cohort, p=10), N, contestants, targets)


def stored(name: str, is_sparse: bool, loads_first: bool) -> Python:
    """A matrix that is stored by sample in an HDF5 file."""

    def prepare(data: Data) -> Iterator[Callable]:
        import anndata
        import h5py

        n, null = len(data["X"]), icfast.fit(**data)
        with tempfile.TemporaryFile() as disk, h5py.File(disk, "w") as file:
            if is_sparse:
                anndata.io.write_elem(file, "X", rare_variants(n, 0.05, "csr"))
                held = anndata.io.sparse_dataset(file["X"])
            else:
                values = columns(n, "int8", "C")
                held = file.create_dataset("X", data=values, chunks=(250, N_FEATURES))
            yield lambda: icfast.scan(null, held[:] if loads_first else held)

    return Python(name, prepare, package="anndata")


def stored_case(name: str, is_sparse: bool) -> Case:
    return case(name, [stored("icfast", is_sparse, False), stored("loaded first", is_sparse, True)])


def few_features(name: str, spread: bool) -> Python:
    def prepare(data: Data) -> Callable:
        values = np.random.default_rng(1).standard_normal((len(data["X"]), 20))
        values = import_module("dask.array").from_array(values, -1) if spread else values
        return partial(icfast.scan, icfast.fit(**data), values)

    return Python(name, prepare, package="dask" if spread else None)


def rare_variants(n: int, proportion: float, layout: str = "csc") -> sparse.sparray:
    rng = np.random.default_rng(1)
    return sparse.random_array((n, N_FEATURES), density=proportion, format=layout, rng=rng).ceil()


def clustered(data: Data) -> Callable:
    n = len(data["X"])
    null = icfast.fit(**data, cluster=np.random.default_rng(3).permutation(n) // 4)
    return partial(icfast.scan, null, columns(n, "float64", "F"))


def in_strata(data: Data) -> Callable:
    n = len(data["X"])
    null = icfast.fit(**data, strata=np.random.default_rng(3).permutation(n) // 50, model="ph")
    return partial(icfast.scan, null, columns(n, "int8", "F"))


def of_sets(name: str, missing: float, by_set: bool = True) -> Python:
    """Variants of frequency 3e-5 to 0.01 in a .bed file."""

    def prepare(data: Data) -> Iterator[Callable]:
        from tests.genotype_files import write_genotypes

        n, rng = len(data["X"]), np.random.default_rng(1)
        values = rng.binomial(2, 10 ** rng.uniform(-4.5, -2, 100), (n, 100))
        values = np.where(rng.random(values.shape) < missing, np.nan, values)
        sets = {k: range(50 * k, 50 * k + 50) for k in range(N_SETS)}
        with tempfile.TemporaryDirectory() as folder:
            path, ids = Path(folder, "variants.bed"), [f"s{i}" for i in range(n)]
            write_genotypes(path, values, ids, n_variants=50 * N_SETS)
            test = partial(icfast.scan_sets, sets=sets) if by_set else icfast.scan
            yield partial(test, icfast.fit(**data), path, in_order=True)

    return Python(name, prepare)


def with_missing(name: str, missing: float) -> Python:
    """Common variants in a .bed file, of whose variance a covariate explains about 5%."""

    def prepare(data: Data) -> Iterator[Callable]:
        from tests.genotype_files import write_genotypes

        n, rng = len(data["X"]), np.random.default_rng(1)
        frequency = rng.uniform(0.05, 0.5, 128) * (1 + data["X"][:, :1] / 4)
        values = rng.binomial(2, frequency.clip(0, 1))
        values = np.where(rng.random(values.shape) < missing, np.nan, values)
        with tempfile.TemporaryDirectory() as folder:
            path, ids = Path(folder, "variants.bed"), [f"s{i}" for i in range(n)]
            write_genotypes(path, values, ids, n_variants=N_FEATURES)
            yield partial(icfast.scan, icfast.fit(**data), path, in_order=True)

    return Python(name, prepare)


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
    case(".bed", [of_file("icfast", ".bed", N_FEATURES, False), FLOAT64], {FLOAT64.name: 2}),
    case(
        ".bed with missing calls",
        [
            with_missing("icfast", 0),
            *(with_missing(f"icfast, {k}% missing", k / 100) for k in (1, 5, 20)),
        ],
    ),
    format_case(".pgen", 16_384, False),
    format_case(".pgen", 4_096, True),
    format_case(".bgen", 2_048, True),
    format_case(".bcf", 1_024, False),
    format_case(".bcf", 512, True),
    format_case(".vcf.gz", 512, False),
    Case(
        f"scan_sets {N:,} x {N_SETS} sets of 50 rare variants",
        partial(cohort, p=10),
        N,
        [
            of_sets("icfast", 0),
            of_sets("icfast, 0.5% missing", 0.005),
            of_sets("icfast, one by one", 0, False),
        ],
    ),
    Case(
        f"scan {N:,} x {N_FEATURES:,}, .bed, with an interaction",
        partial(cohort, p=10),
        N,
        [
            of_file("icfast", ".bed", N_FEATURES, False, interaction="x0"),
            of_file("icfast, main effects", ".bed", N_FEATURES, False),
        ],
    ),
    Case(
        f"scan 20,000 x {N_FEATURES:,}, int8, in strata of 50",
        partial(cohort, p=10),
        20_000,
        [Python("icfast", in_strata), dense("icfast, no strata", "int8")],
    ),
    stored_case("HDF5 in chunks of rows", False),
    stored_case("backed compressed rows", True),
    Case(
        "scan 1,000,000 x 20",
        partial(cohort, p=10),
        1_000_000,
        [few_features("icfast, Dask array", True), few_features("icfast, NumPy array", False)],
    ),
    case(
        "sparse, 1% stored",
        [
            scan_of("icfast", partial(rare_variants, proportion=0.01)),
            scan_of(
                "icfast, compressed rows", partial(rare_variants, proportion=0.01, layout="csr")
            ),
            scan_of("icfast, 0.1% stored", partial(rare_variants, proportion=0.001)),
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
