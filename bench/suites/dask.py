"""A fit over Dask partitions against the same fit in memory."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import icfast
from bench import peers
from bench.case import Case, Data, Python
from bench.cohorts import cohort

N_ROWS, N_COLUMNS = 30_000_000, 10  # 2.9 GB
PARTITION_ROWS = 500_000
N_WORKERS, WORKER_MEMORY = 2, "800MB"


@contextmanager
def parquet_on_cluster(data: Data, memory_limit: str | None) -> Iterator[Any]:
    """The cohort as a lazy frame of Parquet files, with a cluster to read it."""
    import dask.dataframe as dd
    import pyarrow as pa
    from distributed import Client
    from pyarrow import parquet

    columns = {"lower": data["lower"], "upper": data["upper"]}
    columns |= {f"x{j}": column for j, column in enumerate(data["X"].T)}
    with tempfile.TemporaryDirectory() as folder:
        for start in range(0, len(data["lower"]), PARTITION_ROWS):
            part = {
                name: values[start : start + PARTITION_ROWS] for name, values in columns.items()
            }
            path = Path(folder, f"{start:010}.parquet")
            parquet.write_table(pa.table(part), path, compression="none", use_dictionary=False)
        with Client(
            n_workers=N_WORKERS,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address=None,
        ):
            yield dd.read_parquet(folder)


def fit(frame: Any) -> float:
    return icfast.fit("lower", "upper", list(frame.columns[2:]), data=frame).loglik


def already_read(data: Data) -> Iterator[Callable]:
    from distributed import wait

    with parquet_on_cluster(data, None) as frame:
        frame = frame.persist()
        wait(frame)
        yield partial(fit, frame)


def from_parquet(data: Data) -> Iterator[Callable]:
    with parquet_on_cluster(data, WORKER_MEMORY) as frame:
        yield partial(fit, frame)


def reading_alone(data: Data) -> Iterator[Callable]:
    with parquet_on_cluster(data, WORKER_MEMORY) as frame:
        yield lambda: frame.map_partitions(len).compute()


CASES = [
    Case(
        f"Dask fit weibull {N_ROWS:,} x {N_COLUMNS}",
        partial(cohort, p=N_COLUMNS),
        N_ROWS,
        [
            Python("Dask, already read", already_read, float, "distributed", time_limit=180),
            peers.icfast_fit("in memory"),
            Python(
                f"Dask from Parquet, {N_WORKERS} workers of {WORKER_MEMORY}",
                from_parquet,
                float,
                "distributed",
                time_limit=180,
            ),
            Python("reading the Parquet once", reading_alone, None, "distributed", time_limit=180),
        ],
        {"in memory": 1 / 3},
    )
]
