"""A progress bar for long work, where someone is watching."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from time import monotonic

DELAY = 1.0  # seconds of work before a bar appears


def _watched() -> bool:
    """Whether output goes to a terminal or a notebook."""
    ipython = sys.modules.get("IPython")
    if ipython is not None and hasattr(ipython.get_ipython(), "kernel"):
        return True
    return sys.stderr is not None and sys.stderr.isatty()


@contextmanager
def progress(total: int | None, label: str) -> Iterator[Callable[..., None]]:
    """Give ``advance(steps=1)``, which any thread may call as work gets done.

    tqdm is imported only once the work has taken ``DELAY`` and someone can see the bar.

    >>> with progress(3, "Replicates") as advance:
    ...     for _ in range(3):
    ...         advance()
    """
    start, done, bar, lock = monotonic(), 0, None, Lock()

    def advance(steps: int = 1) -> None:
        nonlocal done, bar
        with lock:
            done += steps
            if bar is not None:
                bar.update(steps)
            elif monotonic() - start >= DELAY and _watched():
                from tqdm.auto import tqdm

                bar = tqdm(total=total, initial=done, desc=label, leave=False)

    try:
        yield advance
    finally:
        if bar is not None:
            bar.close()
