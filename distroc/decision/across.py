"""How a point from a surface was judged over slices and scenarios."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from distroc.errors import check_choice
from distroc.goals.goal import Goal

ACROSS = ("pooled", "worst", "regret")


@dataclass(frozen=True)
class Across:
    """What a point's value stands for. Its counts are always those of all slices together."""

    method: str  # one of `ACROSS`
    dimensions: str  # such as "fold (10)"; empty if there are none
    value: float | None = None  # the worst value or regret; None if pooled
    argmax_value: float | None = None  # plain argmax's, judged in the same way
    worst_slice: str | None = None  # such as "fold=3"
    worst_scenario: int | None = None  # its position in the user's list
    n_empty: int = 0  # the slices that were left out, for they have no rows

    def name(self, goal: Goal) -> str:
        """Say what the value is."""
        if self.method == "pooled":
            return goal.name
        measure = "cost" if goal.scenarios else goal.name
        return f"worst regret in {measure}" if self.method == "regret" else f"worst {measure}"

    @property
    def place(self) -> str:
        """Where the value comes from, such as "at fold=3 under scenarios[1]"; it may be empty."""
        if self.method == "pooled":
            return f"pooled over {self.dimensions}"
        words = []
        if self.worst_slice is not None:
            words.append(f"at {self.worst_slice}")
        if self.worst_scenario is not None:
            words.append(f"under scenarios[{self.worst_scenario}]")
        return " ".join(words)

    def to_json(self) -> dict[str, Any]:
        """Give the fields that are set. One that is not finite becomes null."""
        fields = {key: value for key, value in asdict(self).items() if value is not None}
        for key in {"value", "argmax_value"} & set(fields):
            fields[key] = fields[key] if math.isfinite(fields[key]) else None
        return fields

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Across":
        check_choice("across", document["method"], ACROSS)
        values = {
            key: math.nan if document[key] is None else float(document[key])
            for key in ("value", "argmax_value")
            if key in document
        }
        return cls(
            method=document["method"],
            dimensions=str(document["dimensions"]),
            value=values.get("value"),
            argmax_value=values.get("argmax_value"),
            worst_slice=document.get("worst_slice"),
            worst_scenario=document.get("worst_scenario"),
            n_empty=int(document["n_empty"]),
        )
