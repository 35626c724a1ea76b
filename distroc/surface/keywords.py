"""The keywords of the goals that a surface's confusion matrices can judge."""

import re
import textwrap
from collections.abc import Callable
from inspect import Parameter, cleandoc, signature
from typing import Any, TypedDict, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class SurfaceGoal(TypedDict, total=False):
    """
    costs : array-like of shape (C, C), optional
        A row per true class and a column per predicted one. A frame is matched by label.
    priors : list or mapping, optional
        The classes' shares in deployment. By default, those observed.
    scenarios : list of dict, optional
        Several `{"costs": …, "priors": …}`. The value is the worst one's cost.
    metric : str or callable, optional
        What to maximise instead of costs; by default, `"balanced_accuracy"`.
    constraints : list of str, optional
        Such as `"recall[a] >= 0.95"` or `"cost <= 0.6"`. They hold over all rows together.
    """

    costs: Any
    priors: Any
    scenarios: Any
    metric: Any
    constraints: Any


def takes_surface_goal(function: Function) -> Function:
    """Spell out `**goal` in a function's signature, and in the line of its docstring."""
    original = signature(function)
    *parameters, _ = original.parameters.values()
    for name in SurfaceGoal.__annotations__:
        if name not in original.parameters:
            parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None))
    function.__signature__ = original.replace(parameters=parameters)  # type: ignore[attr-defined]
    entries = cleandoc(SurfaceGoal.__doc__ or "")
    function.__doc__ = re.sub(
        r"(?m)^( *)\*\*goal$",
        lambda line: textwrap.indent(entries, line[1]),
        function.__doc__ or "",
    )
    return function
