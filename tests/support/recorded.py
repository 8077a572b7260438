"""ROS bags as recorders write them."""

import io
from pathlib import Path

import numpy as np
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

START_NS = 1_700_000_000 * 10**9
ROS1, ROS2 = get_typestore(Stores.ROS1_NOETIC), get_typestore(Stores.ROS2_HUMBLE)


def encoded(levels, kind="PNG", **options):
    Image.fromarray(levels).save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def compressed(content, stated="png"):
    return "CompressedImage", stated, np.frombuffer(content, np.uint8)


def raw(levels, encoding, *, height=None, padding=0):
    rows = np.ascontiguousarray(levels).reshape(len(levels), -1).view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=255)
    size, big = (height or len(levels), levels.shape[1]), levels.dtype.byteorder == ">"
    return "Image", *size, encoding, int(big), rows.shape[1], rows.ravel()


def serialised(picture, stamp_ns, frame_id, ros1=False):
    """Its type and its bytes, from what `compressed` or `raw` gave."""
    store, (kind, *fields) = ROS1 if ros1 else ROS2, picture
    stamp = store.types["builtin_interfaces/msg/Time"](*divmod(stamp_ns, 10**9))
    header = store.types["std_msgs/msg/Header"](*[0] * ros1, stamp, frame_id)
    kind = f"sensor_msgs/msg/{kind}"
    serialise = store.serialize_ros1 if ros1 else store.serialize_cdr
    return kind, bytes(serialise(store.types[kind](header, *fields), kind))


def write_bag(path, topics, form="mcap", compression=None, stamps=None):
    """`topics` has each one's pictures. They are 50 ms apart, and recorded late and unevenly."""
    ros1 = form == "ros1"
    if ros1:
        writer = rosbag1.Writer(path)
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[form.upper()])
        if compression:
            mode = rosbag2.CompressionMode[compression]
            writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
    with writer:
        connections = {}
        for index, pictures in enumerate(zip(*topics.values(), strict=True)):
            taken = START_NS + index * 50_000_000
            for topic, picture in zip(topics, pictures, strict=True):
                stamp = taken if stamps is None else stamps[index]
                kind, data = serialised(picture, stamp, topic.split("/")[1], ros1)
                if topic not in connections:
                    store = ROS1 if ros1 else ROS2
                    connections[topic] = writer.add_connection(topic, kind, typestore=store)
                writer.write(connections[topic], taken + 10**7 * (1 + index % 2), data)
    return Path(path)
