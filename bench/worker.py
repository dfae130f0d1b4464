"""Times one Python contestant in a process of its own; ``worker.R`` does the same for R."""

import inspect
import math
import re
import statistics
import sys
import time
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import numpy as np

from bench.case import Python, load_suite

RUN_ONCE = 20  # seconds; a shorter call is repeated, as fresh memory is slow in a virtual machine


def main(suite: str, case: str, contestant: str, folder: str, budget: str, output: str) -> None:
    chosen = load_suite(suite)[int(case)].contestants[int(contestant)]
    assert isinstance(chosen, Python)
    with _prepared(chosen, Path(folder, "small")) as call:
        call()  # loads whatever the library imports late

    with _prepared(chosen, Path(folder, "full")) as call:
        times: list[float] = []
        before = _reset_peak_memory()
        deadline = time.perf_counter() + float(budget)
        while len(times) < 2 or time.perf_counter() < deadline:
            start = time.perf_counter()
            result = call()
            elapsed = time.perf_counter() - start
            times.append(chosen.clock(result) if chosen.clock else elapsed)
            if len(times) == 1:
                memory = _peak_memory() - before
                loglik = chosen.loglik(result) if chosen.loglik else math.nan
                if elapsed > RUN_ONCE:
                    break
            del result
    seconds = statistics.median(times[1:] or times)  # a repeated call's first run warms it up
    Path(output).write_text(f"{seconds} {memory} {float(loglik)}")


def _prepared(contestant: Python, folder: Path) -> AbstractContextManager:
    data = {path.stem: np.load(path) for path in folder.glob("*.npy")}
    if inspect.isgeneratorfunction(contestant.prepare):
        return contextmanager(contestant.prepare)(data)
    return nullcontext(contestant.prepare(data))


def _reset_peak_memory() -> float:
    if sys.platform == "linux":
        Path("/proc/self/clear_refs").write_text("5")
    return _peak_memory()


def _peak_memory() -> float:
    """Resident bytes, which count allocations in C too; known on Linux only."""
    if sys.platform != "linux":
        return math.nan
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
