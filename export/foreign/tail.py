"""The end of a graph, which only reshapes, upsamples and reads its logits, and where to cut it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper

from ...cpp_ops.plans import Shape
from ...runtime.bundle import OUTPUT
from ...runtime.compute.backends.ort import open_session
from ...runtime.errors import AdventrtError
from ..graphs import Builder, attributes, clone, constants, producers, tensor_shapes, tensor_types
from .scores import Kind, Layout, add_logits, layouts_of
from .upsampling import Bilinear, as_bilinear

_MEANING_AFTER = {
    "Softmax": Kind.SOFTMAX,
    "Exp": Kind.SOFTMAX,
    "Sigmoid": Kind.SIGMOID,
    "LogSoftmax": Kind.LOGITS,
    "Log": Kind.LOGITS,
    **dict.fromkeys(("ArgMax", "Greater", "GreaterOrEqual", "Round"), Kind.LABELS),
}
_SAME_MEANING = {"Cast", "Flatten", "Identity", "Reshape", "Resize", "Squeeze", "Transpose"}
_SAME_MEANING |= {"Unsqueeze"}
_ARITHMETIC = {"Add", "Clip", "Concat", "Div", "Gather", "Max", "Mean", "Mul", "ReduceMean"}
_ARITHMETIC |= {"Slice", "Sub", "Sum"}
_UNBOUNDED = {"Add", "BatchNormalization", "Conv", "ConvTranspose", "MatMul", "PRelu", "Relu"}


@dataclass(frozen=True, eq=False)
class Stage:
    """One tensor of the tail, and the node that made it from the one before."""

    name: str
    sides: tuple[int, ...]
    kind: Kind
    node: NodeProto | None
    resizes: bool = False


@dataclass(frozen=True, eq=False)
class Cut:
    stage: Stage
    layout: Layout
    upsamplings: tuple[Bilinear, ...] = ()
    """Those after it, for which the fused pass stands in."""
    exact: bool = True
    """Whether that gives the same answer on any frame, going by the graph alone."""
    then: Stage | None = None
    """A resize of the labels, which is kept, and made of the logits."""

    @property
    def align_corners(self) -> bool:
        return bool(self.upsamplings) and self.upsamplings[0].align_corners

    @property
    def fading(self) -> NDArray[Any] | None:
        return self.upsamplings[-1].fading if self.upsamplings else None


class Tail:
    """Of a graph with one output, which takes 1x3xHxW floats such as `probes`."""

    def __init__(self, model: ModelProto, classes: int, probes: list[NDArray[Any]]) -> None:
        self._model, self._classes = model, classes
        self._picture: Shape = probes[0].shape[2:]
        nodes = _last_nodes(model)
        first = nodes[0].input[0] if nodes else model.graph.output[0].name
        shapes, types = tensor_shapes(model), tensor_types(model)
        self._channels = self._count_channels([shapes[x] for x in (first, *_outputs(nodes))])
        self.stages = [Stage(first, shapes[first], self._meaning_of(first, probes), None)]
        for node in nodes:
            before, name = self.stages[-1], node.output[0]
            kind = _MEANING_AFTER.get(node.op_type, before.kind)
            if before.kind == Kind.LABELS or types[name] != TensorProto.FLOAT:
                kind = Kind.LABELS
            resizes = node.op_type in ("Resize", "ConvTranspose") and shapes[name] != before.sides
            self.stages.append(Stage(name, shapes[name], kind, node, resizes))

    def cuts(self) -> list[Cut]:
        """The smallest first. The last keeps every node that makes the scores larger."""
        scored = [stage for stage in self.stages if stage.kind != Kind.LABELS]
        whole = [Cut(stage, layout) for stage in scored for layout in self._layouts(stage)]
        if not whole:
            ending = producers(self._model).get(self.stages[0].name)
            raise AdventrtError(
                f"it has no logits to find: it gives labels, which come from a "
                f"{ending.op_type if ending else 'constant'}; export it up to its logits"
            )
        if of_labels := [x for x in self.stages if x.resizes and x.kind == Kind.LABELS]:
            return [Cut(whole[-1].stage, whole[-1].layout, then=of_labels[-1])]
        return [cut for x in whole if (cut := self._through_upsamplings(x))]

    def output_layout(self) -> Layout:
        """Of the model's own output, whose pixels may have been flattened into one axis."""
        last = self.stages[-1]
        channels = 1 if last.kind == Kind.LABELS else self._channels
        if own := [x for x in layouts_of(last.sides, self._picture) if x.channels == channels]:
            return own[0]
        shape = next(found[0].shape for x in reversed(self.stages) if (found := self._layouts(x)))
        if math.prod(last.sides) != channels * math.prod(shape):
            raise AdventrtError(f"its output of shape {list(last.sides)} is no map of the picture")
        return Layout(channels, shape, last.sides[-1] == channels)

    def ending_at(self, cut: Cut) -> ModelProto:
        """The graph with a bundle's output. What follows the cut is left for `tidied` to drop."""
        model = clone(self._model)
        build, stage, shape = Builder(model, "output/"), cut.stage, cut.layout.shape
        name = add_logits(build, stage.name, stage.sides, cut.layout, stage.kind)
        if cut.then and cut.then.node:
            shape = self.output_layout().shape
            settings = {key: x for key, x in attributes(cut.then.node).items() if key != "axes"}
            sizes = np.array([1, self._classes, *shape])
            name = build.add("Resize", name, "", "", sizes, **settings)
        model.graph.node.append(helper.make_node("Identity", [name], [OUTPUT]))
        sides = [1, self._classes, *shape]
        model.graph.output[0].CopyFrom(
            helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, sides)
        )
        return model

    def _layouts(self, stage: Stage) -> list[Layout]:
        found = layouts_of(stage.sides, self._picture)
        return [layout for layout in found if layout.channels == self._channels]

    def _through_upsamplings(self, cut: Cut) -> Cut | None:
        """None if a later resize is of a kind that the fused pass does not make."""
        later = self.stages[self.stages.index(cut.stage) + 1 :]
        resized = [stage for stage in later if stage.resizes]
        found = [as_bilinear(stage.node, self._model) for stage in resized if stage.node]
        if None in found:
            return None
        exact = len(resized) < 2 and all(stage.kind == Kind.LOGITS for stage in resized)
        return Cut(cut.stage, cut.layout, tuple(x for x in found if x), exact)

    def _count_channels(self, shapes: list[tuple[int, ...]]) -> int:
        """Of the first map in the tail: one for each class, or one for two classes."""
        maps = next((found for x in shapes if (found := layouts_of(x, self._picture))), None)
        if maps is None:
            raise AdventrtError(
                f"it has no logits to find: its output, of shape {list(shapes[-1])}, is no map of "
                "the picture; give a segmenter, and its map's name as --output"
            )
        counts = [layout.channels for layout in maps]
        if self._classes in counts:
            return self._classes
        if counts == [1]:  # it may yet turn out to be labels
            return 1
        raise AdventrtError(
            f"it scores {counts[0]} classes, and --classes names {self._classes}; "
            "name every channel, in order, the background's too"
        )

    def _meaning_of(self, name: str, probes: list[NDArray[Any]]) -> Kind:
        """A softmax may be spelled out in other operators, so its values must tell."""
        model = clone(self._model)
        model.graph.output[0].CopyFrom(helper.make_empty_tensor_value_info(name))
        session = open_session(model.SerializeToString())
        runs = [session.run(None, {model.graph.input[0].name: probe})[0] for probe in probes]
        values, maker = np.array(runs, np.float32), producers(model).get(name)
        squashed = _is_made_of_probabilities(name, model)
        if squashed or maker is None or maker.op_type not in _UNBOUNDED:
            if self._channels == 1 and (values == values.round()).all():
                return Kind.LABELS
            if values.min() >= 0 and values.max() <= 1:
                pixels = values.size / self._channels
                if self._channels > 1 and math.isclose(
                    values.sum(dtype="f8"), pixels, rel_tol=1e-4
                ):
                    return Kind.SOFTMAX
                if self._channels == 1 and self._classes == 2:
                    return Kind.SIGMOID
        if squashed:
            raise AdventrtError(
                "it has no logits to find: it scales or adds up its probabilities; "
                "export it up to its logits, or to probabilities that add up to 1"
            )
        if self._channels == 1 and self._classes != 2:
            raise AdventrtError(
                f"it has one channel, which tells 2 classes apart, and --classes names "
                f"{self._classes}; name the background and the foreground"
            )
        return Kind.LOGITS


def _is_made_of_probabilities(name: str, model: ModelProto) -> bool:
    """Whether only arithmetic lies between it and softmaxes or sigmoids, on every path."""
    made_by, seen, waiting = producers(model), set(constants(model)), [name]
    while waiting:
        node = made_by.get(waiting.pop())
        if node and node.op_type in ("Softmax", "Sigmoid"):
            continue
        if node is None or node.op_type not in _ARITHMETIC | _SAME_MEANING:
            return False
        waiting += [x for x in node.input if x and x not in seen]
        seen.update(node.input)
    return True


def _outputs(nodes: list[NodeProto]) -> list[str]:
    return [node.output[0] for node in nodes]


def _last_nodes(model: ModelProto) -> list[NodeProto]:
    """In the order in which they run."""
    made_by = producers(model)
    nodes: list[NodeProto] = []
    node = made_by.get(model.graph.output[0].name)
    while node and (node.op_type in {*_MEANING_AFTER, *_SAME_MEANING} or as_bilinear(node, model)):
        nodes.insert(0, node)
        node = made_by.get(node.input[0])
    return nodes
