"""Fast, accurate models for event times known only to lie between two visits.

An observation is ``(lower, upper]`` throughout. The public names are listed in ``__init__.pyi``
and imported on first use, so a caller of the distributions pays for NumPy alone.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
