"""Results as a ROS 2 bag in MCAP, in standard messages."""

from functools import cache
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from ..frames import Box, Result
from ..predictor import Predictor

_VISION_MESSAGES = {  # the fields of vision_msgs 4, which Humble and later ship
    "Point2D": "float64 x\nfloat64 y",
    "Pose2D": "Point2D position\nfloat64 theta",
    "BoundingBox2D": "Pose2D center\nfloat64 size_x\nfloat64 size_y",
    "ObjectHypothesis": "string class_id\nfloat64 score",
    "ObjectHypothesisWithPose": "ObjectHypothesis hypothesis\n"
    "geometry_msgs/PoseWithCovariance pose",
    "Detection2D": "std_msgs/Header header\nObjectHypothesisWithPose[] results\n"
    "BoundingBox2D bbox\nstring id",
    "Detection2DArray": "std_msgs/Header header\nDetection2D[] detections",
    "VisionClass": "uint16 class_id\nstring class_name",
    "LabelInfo": "std_msgs/Header header\nVisionClass[] class_map\nfloat32 threshold",
}
_FLUSH_SECONDS = 1


@cache
def _types() -> Any:
    store = get_typestore(Stores.ROS2_HUMBLE)
    for name, fields in _VISION_MESSAGES.items():
        store.register(get_types_from_msg(fields, f"vision_msgs/msg/{name}"))
    return store


def _new(kind: str, *fields: object) -> Any:
    return _types().types[kind.replace("/", "/msg/")](*fields)


def _detection(header: Any, box: Box) -> Any:
    left, top, right, bottom = box.xyxy
    centre = _new("vision_msgs/Point2D", (left + right) / 2, (top + bottom) / 2)
    origin, unturned = (
        _new("geometry_msgs/Point", 0, 0, 0),
        _new("geometry_msgs/Quaternion", 0, 0, 0, 1),
    )
    no_pose = _new(
        "geometry_msgs/PoseWithCovariance",
        _new("geometry_msgs/Pose", origin, unturned),
        np.zeros(36),
    )
    guess = _new("vision_msgs/ObjectHypothesis", box.name, box.score)
    extent = _new(
        "vision_msgs/BoundingBox2D",
        _new("vision_msgs/Pose2D", centre, 0),
        right - left,
        bottom - top,
    )
    results = [_new("vision_msgs/ObjectHypothesisWithPose", guess, no_pose)]
    return _new("vision_msgs/Detection2D", header, results, extent, "")


class Bag:
    """Stamps are the capture time for a live source, and the frame's `time` for a file."""

    def __init__(self, path: Path, predictor: Predictor) -> None:
        self._classes = predictor.classes
        self._writer = Writer(path, version=8, storage_plugin=StoragePlugin.MCAP)
        self._writer.open()
        self._topics: dict[str, Any] = {}
        self._flushed = -np.inf

    def write(self, result: Result, pngs: dict[str, bytes]) -> None:
        nanoseconds = round(1e9 * (result.capture_time or result.time))
        stamp = _new("builtin_interfaces/Time", *divmod(nanoseconds, 10**9))
        header = _new("std_msgs/Header", stamp, "camera")
        messages = {"mean_entropy": _new("std_msgs/Float32", result.mean_entropy)}
        if "ids" in pngs:
            if "classes" not in self._topics:
                names = [
                    _new("vision_msgs/VisionClass", *pair) for pair in enumerate(self._classes)
                ]
                messages["classes"] = _new("vision_msgs/LabelInfo", header, names, 0)
            for topic, kind in (("labels", "ids"), ("entropy", "entropy")):
                content = np.frombuffer(pngs[kind], np.uint8)
                messages[f"{topic}/compressed"] = _new(
                    "sensor_msgs/CompressedImage", header, "png", content
                )
        if result.boxes is not None:
            found = [_detection(header, box) for box in result.boxes]
            messages["boxes"] = _new("vision_msgs/Detection2DArray", header, found)
            entropies = np.array([box.entropy for box in result.boxes], np.float32)
            flat = _new("std_msgs/MultiArrayLayout", [], 0)
            messages["box_entropy"] = _new("std_msgs/Float32MultiArray", flat, entropies)
        for topic, message in messages.items():
            kind = message.__msgtype__
            if topic not in self._topics:
                self._topics[topic] = self._writer.add_connection(
                    f"/adventrt/{topic}", kind, typestore=_types()
                )
            self._writer.write(
                self._topics[topic], nanoseconds, _types().serialize_cdr(message, kind)
            )
        if monotonic() - self._flushed > _FLUSH_SECONDS:
            self._flush()

    def _flush(self) -> None:
        """The library holds back a megabyte, which a kill would lose: minutes, for boxes alone."""
        storage: Any = self._writer.storage
        if storage.chunk.bio.tell():
            storage.close_chunk()
        storage.bio.flush()
        self._flushed = monotonic()

    def close(self) -> None:
        self._writer.close()
