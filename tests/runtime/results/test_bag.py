import io
from pathlib import Path

import numpy as np
from making import colour_bars
from PIL import Image
from reading import lines
from rosbags.highlevel import AnyReader
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from adventrt.runtime import infer, mine

STAMPS = [1_700_000_000_123_456_789 + 2 * 10**9 * i for i in range(2)]


def picture(camera, index):
    return np.roll(colour_bars(), 32 * (index + 5 * (camera == "rear")), 1)


def write_drive(path):
    store, kind = get_typestore(Stores.ROS2_HUMBLE), "sensor_msgs/msg/CompressedImage"
    with Writer(path, version=8, storage_plugin=StoragePlugin.MCAP) as bag:
        for camera in ("front", "rear"):
            topic = bag.add_connection(f"/{camera}/compressed", kind, typestore=store)
            for index, stamp in enumerate(STAMPS):
                Image.fromarray(picture(camera, index)).save(png := io.BytesIO(), "PNG")
                time = store.types["builtin_interfaces/msg/Time"](*divmod(stamp, 10**9))
                header = store.types["std_msgs/msg/Header"](time, f"{camera}_optical")
                message = store.types[kind](header, "png", np.frombuffer(png.getvalue(), np.uint8))
                bag.write(topic, stamp + 1000, store.serialize_cdr(message, kind))
    return path


def test_a_topic_s_results_keep_its_stamps_and_follow_ros_s_conventions(bundle):
    infer(write_drive("drive"), model=bundle, topic="/rear/compressed", out="out", save="bag")
    expected = [(stamp, "rear_optical") for stamp in STAMPS]
    assert [(line["stamp_ns"], line["frame_id"]) for line in lines("out")] == expected
    with AnyReader([Path("out/bag")]) as bag:
        qos = {
            x.topic: [y.durability.name for y in x.ext.offered_qos_profiles]
            for x in bag.connections
        }
        found = [(x.topic, bag.deserialize(raw, x.msgtype)) for x, _, raw in bag.messages()]
    assert qos.pop("/adventrt/label_info") == ["TRANSIENT_LOCAL"] and not any(qos.values())
    for kind, encoding in (("labels", "mono8"), ("entropy", "mono16")):
        images = [message for topic, message in found if topic == f"/adventrt/{kind}/compressed"]
        assert {x.format for x in images} == {f"{encoding}; png compressed"}
        headers = (x.header for x in images)
        assert [(x.stamp.sec * 10**9 + x.stamp.nanosec, x.frame_id) for x in headers] == expected


def test_each_topic_has_its_own_camera_is_done_once_and_can_be_mined(bundle):
    Path("rear.toml").write_text("crop = [0, 0, 320, 48]")
    job = {"model": bundle, "camera": "/rear/compressed=rear.toml", "out": "out", "save": "none"}
    assert infer(write_drive("drive"), **job)["frames"] == 4
    assert infer("drive", **job)["frames"] == 0
    mined = mine("out")["frames"]
    assert len(mined) == 4
    for frame in mined:
        camera = frame["source"].split("/")[-2]
        rgb, draft = (
            np.asarray(Image.open(f"mined/{x}/{frame['name']}")) for x in ("images", "labels")
        )
        np.testing.assert_array_equal(rgb, picture(camera, frame["index"]))
        assert (draft[48:] == 255).all() == (camera == "rear")
