"""The keywords of the goals that a surface's confusion matrices can judge."""

from typing import Any, TypedDict

from distroc.goals.keywords import Function, spell_out_goal


class SurfaceGoal(TypedDict, total=False):
    """
    costs : array-like of shape (C, C), optional
        A row per true class and a column per predicted one. A frame is matched by label.
    priors : list or mapping, optional
        The classes' shares in deployment. By default, those observed.
    scenarios : list of dict, optional
        Several `{"costs": …, "priors": …}`. The value is the worst one's cost. See `scenarios`.
    metric : str or callable, optional
        What to maximise instead of costs; by default, `"balanced_accuracy"`.
    constraints : list of str, optional
        Such as `"recall[a] >= 0.95"` or `"cost <= 0.6"`.
    """

    costs: Any
    priors: Any
    scenarios: Any
    metric: Any
    constraints: Any


def takes_surface_goal(function: Function) -> Function:
    """Spell out `**goal` in a function's signature, and in the line of its docstring."""
    return spell_out_goal(function, SurfaceGoal)
