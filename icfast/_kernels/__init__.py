"""Cython kernels: numbers in, numbers out.

A vectorised kernel is compiled once per instruction set, into a folder of that name. The chosen
folder joins this package's search path, so ``icfast._kernels.rowwise`` is the build for it.
"""

import os

try:
    from icfast._kernels.cpu import supported
except ModuleNotFoundError as error:
    raise ImportError(
        f"icfast's kernels are not compiled in {__path__[0]}. In a source checkout, run "
        "`pip install -e .`, or start Python from another folder to use an installed copy."
    ) from error

AVAILABLE = [name for name in supported() if os.path.isdir(os.path.join(__path__[0], name))]
_CHOSEN = os.environ.get("ICFAST_SIMD") or AVAILABLE[-1]
if _CHOSEN not in AVAILABLE:
    raise ImportError(
        f"ICFAST_SIMD={_CHOSEN!r} cannot run here. Unset it, or choose one of {AVAILABLE}."
    )
__path__.append(os.path.join(__path__[0], _CHOSEN))


def simd() -> str:
    """Name the instruction set that the kernels use.

    The fastest one is chosen at import, unless the environment variable ``ICFAST_SIMD`` names
    another. On Arm, ``"baseline"`` uses NEON.

    Returns
    -------
    {"baseline", "avx2", "avx512"}

    Examples
    --------
    >>> import icfast
    >>> icfast.simd() in ("baseline", "avx2", "avx512")
    True
    """
    return _CHOSEN
