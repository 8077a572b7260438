"""Results as a ROS 2 bag in MCAP, in standard messages."""

from functools import cache
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
from rosbags.interfaces import (
    Qos,
    QosDurability,
    QosHistory,
    QosLiveliness,
    QosReliability,
    QosTime,
)
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from ..frames import Box, Header, Result
from ..result_files import BAG, ENTROPY
from .encoding import IDS, Encoded, Plan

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
# image_transport reads the encoding before the semicolon, and takes a bare "png" for 8 bits.
_IMAGES = {
    IDS: ("labels/compressed", "mono8; png compressed"),
    ENTROPY: ("entropy/compressed", "mono16; png compressed"),
}
_LABEL_INFO = "label_info"  # vision_msgs wants it beside the image, and kept for late subscribers
_LATCHED = Qos(
    history=QosHistory.KEEP_LAST,
    depth=1,
    reliability=QosReliability.RELIABLE,
    durability=QosDurability.TRANSIENT_LOCAL,
    deadline=QosTime(0, 0),
    lifespan=QosTime(0, 0),
    liveliness=QosLiveliness.AUTOMATIC,
    liveliness_lease_duration=QosTime(0, 0),
    avoid_ros_namespace_conventions=False,
)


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


def _box_messages(header: Any, boxes: list[Box]) -> dict[str, Any]:
    found = [_detection(header, box) for box in boxes]
    entropies = np.array([box.entropy for box in boxes], np.float32)
    flat = _new("std_msgs/MultiArrayLayout", [], 0)
    return {
        "boxes": _new("vision_msgs/Detection2DArray", header, found),
        "box_entropy": _new("std_msgs/Float32MultiArray", flat, entropies),
    }


def _own_nanoseconds(result: Result) -> int:
    return max(round(1e9 * (result.capture_time or result.time)), 0)


class Bag:
    """A frame from a bag keeps its stamp. Others have their capture time, or else their `time`."""

    def __init__(self, folder: Path, plan: Plan) -> None:
        self._classes = plan.predictor.classes
        self._writer = Writer(folder / BAG, version=8, storage_plugin=StoragePlugin.MCAP)
        self._writer.open()
        self._topics: dict[str, Any] = {}
        self._flushed = -np.inf

    def _messages(self, encoded: Encoded, header: Any) -> dict[str, Any]:
        result = encoded.result
        messages = {"mean_entropy": _new("std_msgs/Float32", result.mean_entropy)}
        if IDS in encoded.pngs:
            if _LABEL_INFO not in self._topics:
                names = [_new("vision_msgs/VisionClass", *x) for x in enumerate(self._classes)]
                messages[_LABEL_INFO] = _new("vision_msgs/LabelInfo", header, names, 0)
            for kind, (topic, form) in _IMAGES.items():
                content = np.frombuffer(encoded.pngs[kind], np.uint8)
                messages[topic] = _new("sensor_msgs/CompressedImage", header, form, content)
        if result.boxes is not None:
            messages |= _box_messages(header, result.boxes)
        return messages

    def write(self, encoded: Encoded) -> None:
        result = encoded.result
        stamp_ns, frame_id = result.header or Header(_own_nanoseconds(result), "camera")
        stamp = _new("builtin_interfaces/Time", *divmod(stamp_ns, 10**9))
        # A driver may leave its stamps at zero, and the bag must still play at the source's pace.
        logged = stamp_ns if stamp_ns > 0 else _own_nanoseconds(result)
        header = _new("std_msgs/Header", stamp, frame_id)
        for topic, message in self._messages(encoded, header).items():
            kind = message.__msgtype__
            if topic not in self._topics:
                self._topics[topic] = self._writer.add_connection(
                    f"/adventrt/{topic}",
                    kind,
                    typestore=_types(),
                    offered_qos_profiles=[_LATCHED] if topic == _LABEL_INFO else [],
                )
            self._writer.write(self._topics[topic], logged, _types().serialize_cdr(message, kind))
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
