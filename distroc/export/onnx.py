"""Write a rule as an ONNX model, in float64."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from distroc.data.kinds import ScoreKind
from distroc.export import SIGNATURE
from distroc.export.names import SegmentCodes
from distroc.kernels.arrays import Floats
from distroc.limits import MAX_AMOUNT
from distroc.rules.rule import Rule

_OPSETS = {"": 17, "ai.onnx.ml": 2}
_IR_VERSION = 8  # that of those opsets, so that older runtimes load the model
_LAST_AXIS = np.array([1])


class _Graph:
    """Implements `Operations`. Each returns the name of the value that its last node gives."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.segment = ""
        self.amount = ""

    def node(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Add a node. An input is the name of a value, or else a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        name = name or f"x{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def _constant(self, values: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.array(values), f"k{len(self.constants)}"))
        return str(self.constants[-1].name)

    def plus(self, values: str, numbers: Floats | float) -> str:
        return self.node("Add", values, numbers)

    def times(self, values: str, numbers: Floats | float) -> str:
        return self.node("Mul", values, numbers)

    def add(self, values: str, others: str) -> str:
        return self.node("Add", values, others)

    def times_amount(self, values: str) -> str:
        return self.node("Mul", values, self.amount)

    def product(self, values: str, matrix: Floats) -> str:
        if matrix.ndim == 2:
            return self.node("MatMul", values, matrix)
        rows = self.node("Unsqueeze", values, _LAST_AXIS)
        products = self.node("MatMul", rows, self.node("Gather", matrix, self.segment))
        return self.node("Squeeze", products, _LAST_AXIS)

    def log(self, values: str) -> str:
        return self.node("Log", values)

    def centred(self, values: str) -> str:
        finite = self.node("Max", self.node("Min", values, 1e200), -1e200)
        return self.node("Sub", finite, self.node("ReduceMax", finite, axes=[1]))

    def softmax(self, values: str) -> str:
        # Runtimes may give a tiny number for the exponential of a very low one, and not 0.
        matters = self.node("Cast", self.node("Greater", values, -700.0), to=TensorProto.DOUBLE)
        powers = self.node("Mul", self.node("Exp", self.node("Max", values, -700.0)), matters)
        return self.node("Div", powers, self.node("ReduceSum", powers, _LAST_AXIS))

    def argmax(self, values: str) -> str:
        return self.node("ArgMax", values, axis=1, keepdims=0)

    def bucketize(self, values: str, thresholds: Floats) -> str:
        return self.count(self.node("Greater", values, thresholds))

    def count(self, tests: str) -> str:
        whole = self.node("Cast", tests, to=TensorProto.INT64)
        return self.node("ReduceSum", whole, _LAST_AXIS, keepdims=0)

    def within(self, values: str, low: float, high: float) -> str:
        above = self.node("GreaterOrEqual", values, low)
        below = self.node("LessOrEqual", values, high)
        return self.node("And", above, below)


def write_model(rule: Rule) -> bytes:
    """Return the serialised model. A row with an invalid input gets the index -1."""
    graph = _Graph()
    if rule.kind.has_columns:
        shape = [None, len(rule.space.classes)]
        scores = "y_score"
    else:
        shape = [None]
        scores = graph.node("Unsqueeze", "y_score", _LAST_AXIS)
    inputs = [helper.make_tensor_value_info("y_score", TensorProto.DOUBLE, shape)]
    bounds = (0.0, 1e300) if rule.kind.multiplies else (-np.inf, np.inf)
    n_invalid = graph.count(graph.node("Not", graph.within(scores, *bounds)))
    valid = graph.node("Equal", n_invalid, 0)

    if "segment" in rule.needs:
        inputs.append(helper.make_tensor_value_info("segment", TensorProto.STRING, [None]))
        codes = SegmentCodes.of(rule.space.segments)
        by_text = codes.trimmed | codes.exact
        graph.segment = graph.node(
            "LabelEncoder",
            "segment",
            domain="ai.onnx.ml",
            keys_strings=list(by_text),
            values_int64s=list(by_text.values()),
            default_int64=-1,
        )
        valid = graph.node("And", valid, graph.node("Greater", graph.segment, -1))
    if "amount" in rule.needs:
        inputs.append(helper.make_tensor_value_info("amount", TensorProto.DOUBLE, [None]))
        graph.amount = graph.node("Unsqueeze", "amount", _LAST_AXIS)
        valid = graph.node("And", valid, graph.within("amount", 0.0, MAX_AMOUNT))

    index = graph.node("Where", valid, rule.export(graph, scores), -1, name="index")
    actions = np.array([*map(str, rule.space.actions), ""], object)
    graph.node("Gather", actions, index, name="decision")
    outputs = [
        helper.make_tensor_value_info("decision", TensorProto.STRING, [None]),
        helper.make_tensor_value_info("index", TensorProto.INT64, [None]),
    ]
    return _serialise(graph, inputs, outputs)


def write_label_model(thresholds: Floats, kind: ScoreKind) -> bytes:
    """Return a model that gives 1 or 0 for each row and label, or -1 for an invalid score."""
    graph = _Graph()
    reaches = graph.node("GreaterOrEqual", "y_score", thresholds)
    has_label = graph.node("And", reaches, np.isfinite(thresholds))
    bounds = (0.0, 1.0) if kind.multiplies else (-np.inf, np.inf)
    marks = graph.node("Cast", has_label, to=TensorProto.INT64)
    graph.node("Where", graph.within("y_score", *bounds), marks, -1, name="decision")
    shape = [None, len(thresholds)]
    inputs = [helper.make_tensor_value_info("y_score", TensorProto.DOUBLE, shape)]
    outputs = [helper.make_tensor_value_info("decision", TensorProto.INT64, shape)]
    return _serialise(graph, inputs, outputs)


def _serialise(graph: _Graph, inputs: list[Any], outputs: list[Any]) -> bytes:
    model = helper.make_model(
        helper.make_graph(graph.nodes, "decision rule", inputs, outputs, graph.constants),
        producer_name=SIGNATURE,
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
    )
    return bytes(model.SerializeToString())
