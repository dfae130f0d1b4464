from . import reference as reference
from ._kernels import simd as simd

__version__: str
