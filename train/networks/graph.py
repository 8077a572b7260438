"""An ONNX graph in a network's place: it can answer and teach, but not learn."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...cpp_ops import resize
from ...cpp_ops.plans import Shape
from ...runtime.bundle import CORNER_ROWS, DETECT, INPUT, ONNX, Bundle, Interface
from ...runtime.compute.backends.ort import open_session
from ...runtime.errors import AdventrtError, reason
from ...runtime.frames import Logits, Rgb, Size
from .anchors import Anchors
from .network import ABSENT_LOGIT, Network
from .ssd import LightSsd, SsdVgg


def needs_module(what: str) -> AdventrtError:
    return AdventrtError(
        f"{what} needs the nn.Module that this run was trained from, and a run keeps only its "
        "weights and its graph; in Python, get it with `trained_module(RUN, module)` and give that"
    )


class GraphNetwork(Network):
    """The graph takes one frame of a fixed size, so each view is scaled and padded to that."""

    takes_any_size = False
    frame_size: Size | None = None
    """The size of the frames that views are cut from. A view is scaled as its frame would be."""

    def __init__(self, content: bytes, interface: Interface, name: str, target: str = "") -> None:
        super().__init__()
        self.content, self.input_size = content, interface.input_size
        self.align_corners, self.resize_filter = interface.align_corners, interface.resize_filter
        self.set_normalisation((0.0,) * 3, (1.0,) * 3)  # the graph does its own
        try:
            self._session = open_session(content, integer_kernels=target == "cpu")
        except Exception as error:  # its errors share no other base
            raise AdventrtError(
                f"ONNX Runtime cannot load {name} ({reason(error)}); copy or make it again"
            ) from error
        self._output_shape = self._session.get_outputs()[0].shape[1:]
        self._rows: list[int | None] = list(range(self._output_shape[0]))
        if interface.task == DETECT:
            self._find_anchors(name)

    @classmethod
    def of_bundle(cls, bundle: Bundle) -> "GraphNetwork":
        return cls(bundle.read(ONNX), bundle.interface, str(bundle.path / ONNX), bundle.target)

    def _find_anchors(self, name: str) -> None:
        for plan in (LightSsd.anchor_plan, SsdVgg.anchor_plan):
            if Anchors(plan, self.input_size.shape).boxes.shape[1] == self._output_shape[-1]:
                self.anchor_plan = plan
                return
        raise AdventrtError(f"{name} has anchors unlike any detector's here; give another model")

    def select_classes(self, rows: Sequence[int | None], *, trainable: bool) -> None:
        first = CORNER_ROWS + 1 if self.anchor_plan else 0
        chosen = [None if row is None else self._rows[first + row] for row in rows]
        self._rows = self._rows[:first] + chosen

    def answer(self, frame: Rgb) -> Logits:
        output = self._session.run(None, {INPUT: frame[None]})[0][0]
        absent = np.full_like(output[0], ABSENT_LOGIT)
        return np.stack([absent if row is None else output[row] for row in self._rows])

    def forward(self, rgb: Tensor) -> list[Tensor]:
        view = (rgb.shape[2], rgb.shape[3])
        cells, placed = self._place(view)
        padding = [(0, a - b) for a, b in zip(self.input_size.shape, placed, strict=True)]
        outputs = []
        for image in rgb.permute(0, 2, 3, 1).to("cpu", torch.uint8).contiguous().numpy():
            scaled = resize(image, placed, self.resize_filter)
            outputs.append(self.answer(np.pad(scaled, [*padding, (0, 0)], "symmetric")))
        output = torch.from_numpy(np.stack(outputs)).to(rgb.device)
        if self.anchor_plan:
            return self._box_maps(output[:, :, 0], view, placed)
        return [output[:, :, : cells[0], : cells[1]]]

    def _place(self, view: Shape) -> tuple[Shape, Shape]:
        """The cells of a segmenter's logits, and the pixels of the input, that a view takes up."""
        whole = np.array(self.input_size.shape)
        frame = self.frame_size.shape if self.frame_size and not self.anchor_plan else whole
        share = np.minimum(np.divide(view, frame), 1)
        grid = whole if self.anchor_plan else np.array(self._output_shape[1:])
        rows, columns = cells = np.maximum(np.round(share * grid), 1)
        height, width = np.round(cells / grid * whole)
        return (int(rows), int(columns)), (int(height), int(width))

    def _box_maps(self, output: Tensor, view: Shape, placed: Shape) -> list[Tensor]:
        """The graph's boxes, coded against the view's own anchors as a detector's maps are."""
        assert self.anchor_plan
        theirs, covered, ours = (
            Anchors(self.anchor_plan, shape) for shape in (self.input_size.shape, placed, view)
        )
        parts = []
        by_map = output.split([math.prod(shape) for shape in theirs.maps], 2)
        for part, whole, (_, rows, columns), wanted in zip(
            by_map, theirs.maps, covered.maps, ours.maps, strict=True
        ):
            inside = part.unflatten(2, whole)[..., :rows, :columns]
            parts.append(F.interpolate(inside, wanted, mode="nearest-exact").flatten(2))
        corners, logits = torch.cat(parts, 2).tensor_split([CORNER_ROWS], 1)
        stretch = corners.new_tensor([view[1] / placed[1], view[0] / placed[0]] * 2)
        offsets = ours.to(output.device).offsets_to(corners.transpose(1, 2) * stretch)
        maps = torch.cat([offsets, logits], 1).split([math.prod(shape) for shape in ours.maps], 2)
        return [x.reshape(len(x), -1, *shape[1:]) for x, shape in zip(maps, ours.maps, strict=True)]
