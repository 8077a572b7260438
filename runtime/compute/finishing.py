"""The last of `finish`, on the host for both devices: unknown pixels, boxes, and the `Result`."""

from dataclasses import dataclass
from time import perf_counter

import numpy as np

from ...cpp_ops.arguments import INVALID_LABEL
from ..bundle import DETECT, Bundle
from ..frames import Box, Frame, Result, from_levels
from .boxes import find_boxes
from .stages import Findings, Request


@dataclass(frozen=True)
class Finishing:
    bundles: dict[str, Bundle]
    """By task."""
    min_score: float
    unknown_above: float | None
    """The entropy above which a pixel is marked as unknown, if any is."""

    def result(
        self, frame: Frame, request: Request, found: Findings, carried: bool | None
    ) -> Result:
        if found.totals is not None and (view := request.view(frame.shape)):
            found.totals[INVALID_LABEL] -= np.uint64(view.hidden_count)
        unknown_share = self._mark_unknown(request, found)
        boxes = self._find_boxes(frame, request, found)
        if request.layout and DETECT in self.bundles:
            if found.overlay is None:
                found.overlay = request.layout.plain(frame)
            colours = self.bundles[DETECT].colours
            request.layout.draw_boxes(found.overlay, boxes or [], colours, frame.shape)
        return Result(
            frame.index,
            frame.time,
            frame.file,
            frame.shape,
            found.totals,
            found.maps,
            found.overlay,
            found.stage_ms,
            found.statistics,
            boxes,
            unknown_share,
            header=frame.header,
            carried=carried,
        ).stamped(frame.capture)

    def _mark_unknown(self, request: Request, found: Findings) -> float | None:
        """Their share of the scene."""
        if self.unknown_above is None or found.maps is None or found.totals is None:
            return None
        labels, entropy = found.maps
        unknown = from_levels(entropy) > self.unknown_above
        np.putmask(labels, unknown, INVALID_LABEL)
        if request.layout and found.overlay is not None:
            request.layout.blank_out(found.overlay, unknown)
        return int(np.count_nonzero(unknown)) / int(found.totals[:-1].sum())

    def _find_boxes(self, frame: Frame, request: Request, found: Findings) -> list[Box] | None:
        """In the whole frame's pixels, without those whose centre a camera's mask hides."""
        if found.detector_output is None:
            return None
        started, window = perf_counter(), request.window(frame.shape)
        interface = self.bundles[DETECT].interface
        boxes = find_boxes(found.detector_output, interface, window.shape, self.min_score)
        if boxes and request.camera:
            scene = request.camera.scene(frame.shape)
            seen = [box for box in boxes if scene is None or scene[box.centre_pixel]]
            boxes = [box.moved(window.left, window.top) for box in seen]
        found.stage_ms["boxes"] = 1e3 * (perf_counter() - started)
        return boxes
