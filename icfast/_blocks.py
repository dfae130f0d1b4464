"""Shares NumPy arithmetic among the threads, in blocks of rows whose temporaries stay in cache."""

from collections.abc import Callable
from contextlib import nullcontext

import numpy as np

from icfast._blas import single_threaded_blas
from icfast._kernels.threads import Result, map_blocks, within_block
from icfast._typing import Floats


def map_rows(
    work: Callable[[slice], Result], size: int, block: int, n_threads: int | None = None
) -> list[Result]:
    """Call `work` on consecutive slices, with floating-point warnings off; results in order.

    The kernels that it calls start no threads of their own, unless they are told to.
    """

    def run(start: int, stop: int) -> Result:
        token = within_block.set(True)
        try:
            with np.errstate(all="ignore"):
                return work(slice(start, stop))
        finally:
            within_block.reset(token)

    with single_threaded_blas() if size > block else nullcontext():
        return map_blocks(run, size, block, n_threads)


def sum_blocks(
    work: Callable[[int, int], Floats], size: int, block: int, n_threads: int | None
) -> Floats:
    """Add up, in block order, the new array that `work(start, stop)` gives for each block."""
    total, *rest = map_blocks(work, size, block, n_threads)
    if rest:
        with np.errstate(over="ignore", invalid="ignore"):  # the driver rejects such a point
            for part in rest:
                total += part
    return total
