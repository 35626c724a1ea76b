"""The keywords of a goal, declared once for type checkers, `help()` and completion."""

import re
import textwrap
from collections.abc import Callable
from inspect import Parameter, cleandoc, signature
from typing import Any, TypedDict, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class GoalKeywords(TypedDict, total=False):
    """
    costs : array-like of shape (C, A), optional
        A row per true class and a column per action. A frame is matched by label.
    priors : list or mapping, optional
        The classes' shares in deployment. By default, those observed.
    scenarios : list of dict, optional
        Several `{"costs": …, "priors": …}`. The value is the worst one's cost. See `scenarios`.
    metric : str or callable, optional
        What to maximise instead of costs; by default, `"balanced_accuracy"`.
    constraints : list of str, optional
        Such as `"recall[a] >= 0.95"`, `"… in each segment"` or `"gap(recall[a]) <= 0.05"`.
    abstain : str, optional
        One more action, beside the classes. It costs 0, unless `costs` has a column for it.
    actions : list, optional
        All the actions; by default, the classes. One with a class's name predicts that class.
    amount_costs : array-like of shape (C, A), optional
        A row costs `costs + amount × amount_costs`.
    """

    costs: Any
    priors: Any
    scenarios: Any
    metric: Any
    constraints: Any
    abstain: Any
    actions: Any
    amount_costs: Any


KEYWORDS = tuple(GoalKeywords.__annotations__)


def takes_goal(function: Function) -> Function:
    """Show the keywords of a goal in place of a function's `**goal`."""
    return spell_out_goal(function, GoalKeywords)


def spell_out_goal(function: Function, keywords: type) -> Function:
    """Replace `**goal` in a function's signature and docstring by the keys of a `TypedDict`."""
    original = signature(function)
    *parameters, _ = original.parameters.values()
    for name in keywords.__annotations__:
        if name not in original.parameters:
            parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None))
    function.__signature__ = original.replace(parameters=parameters)  # type: ignore[attr-defined]

    entries = cleandoc(keywords.__doc__ or "")
    function.__doc__ = re.sub(
        r"(?m)^(?P<indent> *)\*\*goal$",
        lambda line: textwrap.indent(entries, line["indent"]),
        function.__doc__ or "",
    )
    return function
