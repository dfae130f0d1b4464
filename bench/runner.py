"""Runs a case: each contestant in its own process, one at a time, on the same saved arrays."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.case import Case, Contestant, Data, Python, load_suite
from bench.machine import peer_version

BENCH = Path(__file__).parent


@dataclass(frozen=True)
class Measurement:
    """The median time of a call, and its peak bytes beyond the inputs; NaN where not known."""

    seconds: float
    memory: float
    loglik: float
    max_memory: float | None


def run_case(suite: str, index: int, quick: bool) -> Iterator[Measurement | str]:
    """Each contestant's measurement, or the reason that there is none."""
    case = load_suite(suite)[index]
    budget = 0.02 if quick else 0.6  # seconds to fill with repeats
    with tempfile.TemporaryDirectory(prefix="icfast-bench-") as folder:
        max_memory = _save_inputs(case, Path(folder), quick)
        for place, contestant in enumerate(case.contestants):
            output = Path(folder, f"result-{place}")
            if isinstance(contestant, Python):
                command = [sys.executable, "-m", "bench.worker", suite, str(index), str(place)]
            else:
                code = [contestant.setup or "NULL", contestant.call, contestant.loglik]
                command = ["Rscript", str(BENCH / "worker.R"), contestant.package, *code]
            if failure := _run(contestant, [*command, folder, str(budget), str(output)]):
                yield failure
            else:
                seconds, memory, loglik = map(float, output.read_text().split())
                yield Measurement(seconds, memory, loglik, None if place else max_memory)


def _save_inputs(case: Case, folder: Path, quick: bool) -> float | None:
    """Save the arrays, and return the memory allowed for them."""
    data = case.data(min(case.n, case.small_n))
    _save(data, folder / "small")
    if not quick:
        data = case.data(case.n)
    _save(data, folder / "full")
    return case.max_memory(data) if case.max_memory and not quick else None


def _save(data: Data, folder: Path) -> None:
    folder.mkdir()
    for name, array in data.items():
        np.save(folder / name, array)


def _run(contestant: Contestant, command: list[str]) -> str | None:
    """Run a worker, and say what went wrong, if anything."""
    if contestant.package and not peer_version(contestant):
        return "not installed"
    env = {**os.environ, **contestant.env} if isinstance(contestant, Python) else None
    try:
        worker = subprocess.run(
            command,
            cwd=BENCH.parent,
            env=env,
            capture_output=True,
            text=True,
            timeout=contestant.time_limit,
        )
    except subprocess.TimeoutExpired:
        return f"stopped after {contestant.time_limit:g} s"
    if worker.returncode == 0:
        return None
    lines = [line.strip() for line in worker.stderr.splitlines()]
    errors = [i for i, line in enumerate(lines) if "Error" in line.partition(":")[0]]
    reason = " ".join(lines[errors[-1] :]) if errors else f"exit status {worker.returncode}"
    return f"failed: {reason[:160]}"
