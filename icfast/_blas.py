"""Holds BLAS to one thread, where its own would fight the kernels' for the cores."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from threading import Lock
from typing import Any

FEW_CELLS = 20_000

_lock, _limit, _holders = Lock(), ExitStack(), 0


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """The limit is the whole process's, so the last thread to leave lifts it."""
    global _holders
    with _lock:
        if _holders == 0:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limit.close()


def quiet_blas(n_cells: int) -> AbstractContextManager[None]:
    """`single_threaded_blas` around products of this size, unless too small to wake a thread."""
    return single_threaded_blas() if n_cells > FEW_CELLS else nullcontext()


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


if hasattr(os, "register_at_fork"):  # or a child could inherit the lock from a thread it lacks
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
