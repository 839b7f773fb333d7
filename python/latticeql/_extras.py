"""Libraries that are imported only when they are used."""

import importlib
from typing import Any


def extra(module: str, name: str) -> Any:
    """Imports a module that the extra `name` installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        cause = f"this needs {module}, which latticeql's extra '{name}' has: pip install {module}"
        raise ModuleNotFoundError(cause, name=module) from error
