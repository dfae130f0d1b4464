"""Optional dependencies."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which of icfast's extras provides it."""
    package = module.partition(".")[0]
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        # A package that is present but broken keeps its own, more telling, error.
        if (error.name or "").partition(".")[0] != package:
            raise
        name = "scikit-learn" if package == "sklearn" else package
        raise ImportError(
            f"This needs {name}, which is not installed. Run `pip install {name}`, "
            f'or `pip install ".[{extra}]"` in a checkout of icfast.',
            name=package,
        ) from error
