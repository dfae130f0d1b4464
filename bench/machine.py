"""What a benchmark ran on: the processor, the BLAS and the versions of everything timed."""

import importlib.metadata
import importlib.util
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from threadpoolctl import threadpool_info

import icfast
from bench.case import Contestant, R


def header(contestants: Iterable[Contestant]) -> str:
    """A Markdown list that describes the machine and the peers among `contestants`."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    blas = {
        f"{pool['internal_api']} {pool['version']}, {pool.get('architecture', 'default')} kernel"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    peers = {c.package: peer_version(c) or "not installed" for c in contestants if c.package}
    return "\n".join(
        [
            f"- {_processor()}, {cores} cores, {platform.system()} {platform.machine()}",
            f"- icfast {icfast.__version__} ({icfast.simd()}), Python {platform.python_version()}, "
            f"NumPy {_python_version('numpy')}, BLAS: {'; '.join(sorted(blas)) or 'unknown'}",
            f"- Peers: {', '.join(map(' '.join, peers.items())) or 'none'}",
        ]
    )


def peer_version(contestant: Contestant) -> str | None:
    """The version of a contestant's package, or None if it is not installed."""
    return (_r_version if isinstance(contestant, R) else _python_version)(contestant.package)


@cache
def _python_version(module: str) -> str | None:
    if importlib.util.find_spec(module) is None:
        return None
    try:
        return importlib.metadata.version(module)
    except importlib.metadata.PackageNotFoundError:  # installed under another name
        return importlib.metadata.version(importlib.metadata.packages_distributions()[module][0])


@cache
def _r_version(package: str) -> str | None:
    if shutil.which("Rscript") is None:
        return None
    code = f'cat(sprintf("%s (R %s)", packageVersion("{package}"), getRversion()))'
    return subprocess.run(["Rscript", "-e", code], capture_output=True, text=True).stdout or None


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return names[0] if names else platform.processor() or "Unknown processor"
