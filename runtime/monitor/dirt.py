"""Dirt on the lens: a plain patch whose outline stays put while the scene moves round it.

Pictures are compared by the logarithm of their levels. A shadow only adds a constant to that, so
whatever moves under it still shows.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..baseline import Baseline, Statistics
from .statistics import cell_means

Mask = NDArray[Any]
"""THUMBNAIL, in uint8: 255 or 0."""
Moment = tuple[float, int]
"""A frame's time and index."""

_LOOKS, _LOOK_SECONDS = 4, 0.19  # the pictures that are compared, and the least time between them
# Differences below are in these units, of which 12 make about a sixth more light.
_LOG = (78 * np.log1p(np.arange(256) / 10)).astype(np.uint8)
_PLAIN, _MOVED, _STANDS_OUT, _BROWNER = 12, 10, 12, 11
_SHOWS_THROUGH = 0.3  # of the scene's change, under thin dirt
_LEAST_AREA, _LARGE_AREA = 0.025, 0.2  # of the picture
_SCENE_MOVES = 0.45  # of its textured pixels
_HORIZON = 0.54  # of its height, from the top; a patch below that may lie on the ground
_ROUND = 0.65  # of its bounding box, which a blot fills and a lane does not
# Shares of the ring round a patch: that differ from it in colour, and that move.
_OUTLINED, _OUTLINED_ON_THE_GROUND, _OUTLINED_AMID_MOTION = 0.8, 0.95, 0.7
_SURROUNDINGS_MOVE, _SURROUNDINGS_RUSH = 0.05, 0.7
_MOST = 0.8
_SKY_LEVEL, _SKY_BLUE, _DEEP_SHADE = 110, 25, 20  # in levels
_NEIGHBOURS, _SPECK = (
    np.ones((3, 3), np.uint8),
    cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5)),
)
_RIM, _RING = (cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (n, n)) for n in (7, 13))


def _above(values: NDArray[Any], limit: float) -> Mask:
    return cv2.threshold(values, limit, 255, cv2.THRESH_BINARY)[1]


def _share(mask: Mask, of: Mask) -> float:
    return cv2.mean(mask, of)[0] / 255


def _of_any_channel(values: NDArray[Any]) -> NDArray[Any]:
    return reduce(cv2.max, cv2.split(values))


class _Stretch:
    """What a few pictures in a row show together. `before` is the one that came before them."""

    def __init__(self, logs: list[NDArray[Any]], before: NDArray[Any] | None, last: Statistics):
        self.logs, self.before, self.last = logs, before, last
        highest, lowest = reduce(cv2.max, logs), reduce(cv2.min, logs)
        self.change = _of_any_channel(cv2.subtract(highest, lowest))
        """How much each pixel changed."""
        self._spread = _of_any_channel(
            cv2.subtract(cv2.dilate(highest, _NEIGHBOURS), cv2.erode(lowest, _NEIGHBOURS))
        )
        up_to = cv2.calcHist([self.change], [0], last.counted, [256], [0, 256]).cumsum()
        lively = int(up_to.searchsorted(0.75 * up_to[-1]))
        self.plain = self.in_scene(~_above(self._spread, max(_PLAIN, _SHOWS_THROUGH * lively)))
        """Where nothing differs, from one pixel to the next or from one picture to the next."""

    def in_scene(self, mask: Mask) -> Mask:
        return mask if self.last.counted is None else mask * self.last.counted

    def moves_outside(self, mask: Mask) -> bool:
        """Whether the camera is under way. Passing traffic moves less of the picture."""
        textured = self.in_scene(cv2.subtract(_above(self._spread, 2 * _PLAIN), mask))
        return _share(_above(self.change, _MOVED), textured) > _SCENE_MOVES

    def patches(self) -> Iterator["_Patch"]:
        solid = cv2.morphologyEx(self.plain, cv2.MORPH_OPEN, _SPECK)
        for outline in cv2.findContours(solid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            if cv2.contourArea(outline) >= _LEAST_AREA * solid.size:
                filled = cv2.drawContours(np.zeros_like(solid), [outline], 0, (255,), cv2.FILLED)
                yield _Patch(self, cv2.bitwise_and(filled, solid))


@dataclass
class _Patch:
    """A plain part of the picture: sky, tarmac, a bonnet, a shadow or dirt."""

    stretch: _Stretch
    mask: Mask

    def is_dirt(self) -> bool:
        """The cheaper questions come first."""
        _, top, width, height = cv2.boundingRect(self.mask)
        area, rows = cv2.countNonZero(self.mask), len(self.mask)
        is_raised = top < _HORIZON * rows
        if self._has_the_colour_of_sky() if is_raised else area < _ROUND * width * height:
            return False
        along_an_edge = max(map(cv2.countNonZero, (self.mask[1], self.mask[-2]))) > _MOST * width
        if along_an_edge:  # as a bonnet, the road, a night sky and a black border are
            is_tall = top < 0.3 * rows and top + height > 0.7 * rows
            hides_much = is_tall and area > _LARGE_AREA * self.mask.size
            if not (hides_much or (is_raised and self._came_at_once())):
                return False
        moving = self._moving_share()
        if not (is_raised or moving > _SURROUNDINGS_RUSH or self._is_browner()):
            return False  # a shadow on plain tarmac looks the same
        outlined = _OUTLINED if top < rows / 2 else _OUTLINED_ON_THE_GROUND
        if top < rows / 2 and moving > 0.5 and max(self._colour) > _LOG[_DEEP_SHADE]:
            outlined = _OUTLINED_AMID_MOTION  # as grey dirt may match the road below it
        return (
            moving > _SURROUNDINGS_MOVE
            and self._share_standing_out(self.stretch.logs, self._ring) > outlined
            and self.stretch.moves_outside(self._with_rim)
        )

    @cached_property
    def _with_rim(self) -> Mask:
        return cv2.dilate(self.mask, _RIM)

    @cached_property
    def _ring(self) -> Mask:
        """The scene just beyond its soft rim."""
        return self.stretch.in_scene(cv2.subtract(cv2.dilate(self.mask, _RING), self._with_rim))

    @cached_property
    def _colour(self) -> Any:
        return cv2.mean(self.stretch.logs[-1], self.mask)

    def _has_the_colour_of_sky(self) -> bool:
        frame = self.stretch.last
        red, green, blue, _ = cv2.mean(frame.picture, self.mask)
        return bool(blue - red > _SKY_BLUE or green > max(_SKY_LEVEL, frame.whole[0]))

    def _moving_share(self) -> float:
        own = cv2.mean(self.stretch.change, self.mask)[0]
        return _share(_above(self.stretch.change, max(_MOVED, 3 * own)), self._ring)

    def _is_browner(self) -> bool:
        """Than grey, and than what is round it. A shadow keeps the road's colour, or is bluer."""
        red, _, blue, _ = cv2.mean(self.stretch.logs[-1], self._ring)
        warmth = self._colour[0] - self._colour[2]
        return bool(warmth > max(red - blue + _BROWNER, _BROWNER / 2))

    def _share_standing_out(self, logs: list[NDArray[Any]], where: Mask) -> float:
        differences = (_of_any_channel(cv2.absdiff(log, self._colour)) for log in logs)
        return sum(_share(_above(x, _STANDS_OUT), where) for x in differences) / len(logs)

    def _came_at_once(self) -> bool:
        before = self.stretch.before
        return before is not None and self._share_standing_out([before], self.mask) > _MOST


class DirtWatch:
    """One camera's last few pictures, and the dirt that they show."""

    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._logs: deque[NDArray[Any]] = deque(maxlen=_LOOKS + 1)
        self._moments: deque[Moment] = deque(maxlen=_LOOKS)
        self._waited = _LOOK_SECONDS
        self.dirt: Mask | None = None

    @property
    def since(self) -> Moment:
        """Of the oldest picture that `dirt` was found in."""
        return self._moments[0]

    def forget(self) -> None:
        self._logs.clear()
        self.dirt = None

    def update(self, frame: Statistics, moment: Moment, passed: float) -> None:
        self._waited += passed
        if self._waited < _LOOK_SECONDS:
            return
        self._waited = 0.0
        self._logs.append(cv2.LUT(frame.picture, _LOG))
        self._moments.append(moment)
        if len(self._logs) < _LOOKS:
            return
        logs = list(self._logs)
        stretch = _Stretch(logs[-_LOOKS:], logs[0] if len(logs) > _LOOKS else None, frame)
        found = [x.mask for x in stretch.patches() if x.is_dirt() and self._is_new(x.mask, frame)]
        if found:
            self.dirt = reduce(cv2.bitwise_or, found)
        elif self.dirt is not None and _share(stretch.plain, self.dirt) < 0.5:
            self.dirt = None  # until then it stands, as stopping the car cleans no lens

    def _is_new(self, mask: Mask, frame: Statistics) -> bool:
        """False if the baseline always had it, as with a mount.

        A baseline can only excuse a patch, since it may be another camera's.
        """
        (brightness, detail, _), (low, high) = frame.regions, self._baseline.regions
        usual = (low[0] - 5 < brightness) & (brightness < high[0] + 5) & (high[1] < 2 * detail + 3)
        return bool(np.average(usual, weights=cell_means(mask)) < 0.7)
