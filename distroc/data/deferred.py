"""pandas, imported on first use: a process that only applies a rule should not wait for it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd
else:

    class _Deferred:
        def __getattr__(self, name: str) -> Any:
            if name.startswith("_"):  # as inspection tools ask
                raise AttributeError(name)
            return getattr(import_module("pandas"), name)

    pd = _Deferred()

__all__ = ["pd"]
