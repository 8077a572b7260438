import json
import shutil
import sqlite3
import tracemalloc
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from making import colour_bars
from mcap.writer import CompressionType, Writer
from recorded import ROS2, START_NS, compressed, encoded, raw, serialised, write_bag

from adventrt.runtime import AdventrtError
from adventrt.runtime.frames import Header
from adventrt.runtime.media.addresses import absolute_name, aliases_of, short_name
from adventrt.runtime.media.depths import Scale
from adventrt.runtime.media.ros_images import message_rgb
from adventrt.runtime.media.sources import (
    frames_at,
    is_unchanged,
    is_video,
    open_source,
    sources_in,
    stamp_of,
)

NOISE = np.random.default_rng(0).integers(0, 256, (40, 48, 64, 3), np.uint8)
BARS = colour_bars(16)
FORMS = [("mcap", x) for x in (None, "STORAGE", "MESSAGE", "FILE")]
FORMS += [("sqlite3", x) for x in (None, "MESSAGE", "FILE")]
FORMS += [("ros1", x) for x in (None, "LZ4", "BZ2")]


def read(name):
    with closing(open_source(name)) as source:
        return list(source.frames()), source


def two_cameras(path, *form, count=4):
    front = [compressed(encoded(x)) for x in NOISE[:count]]
    rear = [raw(255 - x, "rgb8") for x in NOISE[:count]]
    return write_bag(path, {"/front/image/compressed": front, "/rear/image": rear}, *form)


@pytest.mark.parametrize(("form", "compression"), FORMS)
def test_each_camera_of_a_bag_is_a_source_with_its_own_stamps(form, compression):
    bag = two_cameras("a #1?.bag" if form == "ros1" else "drive", form, compression)
    for whole in [bag, *bag.glob("drive*")]:  # its folder, and its file alone
        front, rear = sources_in(whole)
        assert (front, rear) == (f"{whole}#/front/image/compressed", f"{whole}#/rear/image")
        for name, pictures, frame_id in ((front, NOISE, "front"), (rear, 255 - NOISE, "rear")):
            frames, source = read(json.loads(json.dumps(absolute_name(name))))
            np.testing.assert_array_equal([x.image for x in frames], pictures[:4])
            assert [x.time for x in frames] == [0, 0.05, 0.1, 0.15]
            assert frames[2].header == Header(START_NS + 10**8, frame_id)
            assert (source.rate, source.expected_frames, source.damage) == (20, 4, None)
            assert not is_video(name)


def test_topics_are_chosen_and_one_that_matches_nothing_lists_them():
    two_cameras("drive")
    assert sources_in(["drive", "clip.mp4"], "rear/image") == ["drive#/rear/image", "clip.mp4"]
    with pytest.raises(AdventrtError, match=r"/left is no .* /front/image/compressed .*/rear/im"):
        sources_in("drive", ["/rear/image", "/left"])
    assert sources_in("drive#/rear/image", "/rear/image") == ["drive#/rear/image"]
    with pytest.raises(AdventrtError, match="no source is a bag"):
        sources_in("clip.mp4", "/left")
    with pytest.raises(AdventrtError, match=r"several cameras.* drive#/front"):
        open_source("drive")
    assert short_name("drive#/rear/image") == "drive-rear-image"
    assert {"/rear/image", "drive"} <= set(aliases_of("drive#/rear/image"))


def test_depth_and_video_topics_are_named_and_not_read_as_cameras(caplog):
    topics = {
        "/colour/image": [raw(BARS, "rgb8")],
        "/depth/image": [raw(np.ones((4, 4), np.float32), "32FC1")],
        "/depth/packed": [compressed(b"\0" * 20, "16UC1; compressedDepth png")],
        "/wide/video": [compressed(b"\0\0\1", "h264")],
    }
    assert sources_in(write_bag("drive", topics)) == ["drive#/colour/image"]
    assert "(3: /depth/image (32FC1)" in caplog.text and len(read("drive")[0]) == 1
    with pytest.raises(AdventrtError, match="'h264', which is not read"):
        read("drive#/wide/video")
    del topics["/colour/image"]
    with pytest.raises(AdventrtError, match=r"no camera.*/wide/video \(h264\)"):
        read(*sources_in(write_bag("blind", topics)))


def test_a_folder_stands_for_its_bags_but_not_for_our_own_results():
    Path("logs/out").mkdir(parents=True)
    two_cameras("logs/day10"), two_cameras("logs/day2.bag", "ros1"), two_cameras("logs/out/bag")
    Path("logs/out/frames.jsonl").touch()
    found = sources_in("logs", "/rear/image")
    assert found == ["logs/day2.bag#/rear/image", "logs/day10#/rear/image"]


def test_a_split_bag_is_one_source_and_a_lost_part_is_told():
    Path("drive").mkdir()
    for part in (0, 2, 10):
        stamps = [START_NS + (2 * part + x) * 10**9 for x in (0, 1)]
        write_bag(f"p{part}", {"/a/image": [raw(NOISE[part], "rgb8")] * 2}, stamps=stamps)
        next(Path(f"p{part}").glob("*.mcap")).rename(f"drive/drive_{part}.mcap")
    about = {"relative_file_paths": [f"drive_{x}.mcap" for x in (0, 2, 10)]}
    Path("drive/metadata.yaml").write_text(json.dumps({"rosbag2_bagfile_information": about}))
    (name,), stamp = sources_in("drive"), stamp_of("drive#/a/image")
    frames, source = read(name)
    assert [x.time for x in frames] == [0, 1, 4, 5, 20, 21] and source.damage is None
    (again,) = frames_at(name, {4: None}, 6)
    assert again.index == 4 and (again.image == NOISE[10]).all() and is_unchanged(name, stamp)
    Path("drive/drive_2.mcap").unlink()
    frames, source = read(name)
    assert len(frames) == 4 and "drive_2.mcap" in source.damage and not is_unchanged(name, stamp)


@pytest.mark.parametrize(
    ("stamps", "times"), [([0, 0, 0], [0, 0.06, 0.1]), ([9e9, 1e9, 2e9], [0, 0.06, 1.06])]
)
def test_stamps_that_are_unset_or_go_back_still_give_rising_times(stamps, times):
    write_bag("drive", {"/a/image": [raw(BARS, "rgb8")] * 3}, stamps=list(map(int, stamps)))
    frames, _ = read("drive")
    assert [x.time for x in frames] == times and [x.header.stamp_ns for x in frames] == stamps


def write_mcap(path, pictures, ros1=False, **options):
    """With the MCAP project's own writer."""
    with Path(path).open("wb") as file:
        writer = Writer(file, chunk_size=20000, **options)
        writer.start("ros1" if ros1 else "ros2")
        kind = "sensor_msgs/Image" if ros1 else "sensor_msgs/msg/Image"
        schema = writer.register_schema(kind, "ros1msg" if ros1 else "ros2msg", b"")
        channel = writer.register_channel("/a/image", "ros1" if ros1 else "cdr", schema)
        for index, picture in enumerate(pictures):
            data = serialised(raw(picture, "rgb8"), START_NS + index, "a", ros1)[1]
            writer.add_message(channel, index, data, index)
        writer.finish()
    return Path(path)


@pytest.mark.parametrize(
    "options",
    [{}, {"ros1": True}, {"use_chunking": False}, {"compression": CompressionType.LZ4}],
)
def test_an_mcap_that_is_cut_short_gives_its_frames_whatever_it_is_called(options):
    path = write_mcap("recording.part", NOISE, **options)
    frames, source = read(path)
    assert (len(frames), source.damage) == (40, None)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames, source = read(path)
    assert 17 <= len(frames) <= 20 and "mcap recover" in source.damage
    np.testing.assert_array_equal([x.image for x in frames], NOISE[: len(frames)])
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(AdventrtError, match="mcap recover"):
        read(*sources_in(path))


def test_an_sqlite_bag_gives_its_frames_when_cut_short_or_left_in_its_log():
    whole = next(two_cameras("drive", "sqlite3", count=40).glob("*.db3"))
    Path("50% #1.db3").write_bytes(whole.read_bytes()[: whole.stat().st_size // 2])
    frames, source = read("50% #1.db3#/rear/image")
    assert 10 <= len(frames) <= 20 and ".recover" in source.damage
    with closing(sqlite3.connect(whole)) as recorder:
        recorder.execute("PRAGMA journal_mode = WAL")
        recorder.execute(
            "INSERT INTO messages (topic_id, timestamp, data) "
            "SELECT topic_id, timestamp + 10000000000, data FROM messages"
        )
        recorder.commit()
        for end in ("", "-wal"):
            shutil.copy(f"{whole}{end}", f"killed.db3{end}")
    assert len(read("killed.db3#/rear/image")[0]) == 80


def test_a_ros_1_bag_with_no_index_says_how_to_recover_it():
    path = two_cameras("drive.bag", "ros1")
    Path("drive.bag.active").write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(AdventrtError, match="rosbag reindex"):
        read(*sources_in("drive.bag.active"))


def test_a_damaged_message_is_counted_and_the_others_keep_their_indices():
    good = compressed(encoded(BARS))
    write_bag("drive", {"/a/image": [compressed(b""), good, compressed(b"junk"), good]})
    frames, source = read("drive")
    assert [x.index for x in frames] == [1, 3] and source.damage.startswith("2 of its messages")


@pytest.mark.parametrize("indexed", [True, False])
def test_a_bag_is_never_held_in_memory(indexed):
    path = write_mcap("long.mcap", [np.tile(NOISE[0], (4, 2, 1))] * 300, use_chunking=indexed)
    read(write_mcap("warm.mcap", NOISE[:1]))
    tracemalloc.start()
    with closing(open_source(path)) as source:
        assert sum(1 for _ in source.frames()) == 300
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * 8 * NOISE[0].size / 4


def decoded(picture):
    kind, data = serialised(picture, 0, "")
    return message_rgb(ROS2.deserialize_cdr(data, kind), "it", Scale())


def mosaic(pattern):
    """The pattern names the first two rows of two, as image_encodings does."""
    levels = np.empty(BARS.shape[:2], np.uint8)
    for place, colour in enumerate(pattern):
        cells = np.s_[place // 2 :: 2, place % 2 :: 2]
        levels[cells] = BARS[cells][..., "rgb".index(colour)]
    return levels


def as_yuv():
    red, green, blue = np.moveaxis(BARS / 255, 2, 0)
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    planes = 16 + 219 * luma, 128 + 224 * (blue - luma) / 1.772, 128 + 224 * (red - luma) / 1.402
    return np.uint8(np.round(planes))


def in_turn(first, second):
    return np.where(np.arange(BARS.shape[1]) % 2, second, first)


Y, U, V = as_yuv()
ALPHA = np.full((*BARS.shape[:2], 1), 255, np.uint8)
STORED = {
    "rgb8": BARS,
    "bgr8": BARS[..., ::-1],
    "8UC3": BARS[..., ::-1],
    "rgba8": np.dstack([BARS, ALPHA]),
    "bgra8": np.dstack([BARS[..., ::-1], ALPHA]),
    "rgb16": BARS.astype("<u2") * 257,
    "bgr16": (BARS[..., ::-1].astype("u2") * 256).astype(">u2"),
    **{f"bayer_{x}8": mosaic(x) for x in ("rggb", "bggr", "gbrg", "grbg")},
    "bayer_rggb16": (mosaic("rggb").astype("u2") * 16).astype(">u2"),  # twelve bits of them
    **dict.fromkeys(("yuv422", "uyvy"), np.dstack([in_turn(U, V), Y])),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), np.dstack([Y, in_turn(U, V)])),
    "nv12": np.vstack([Y, in_turn(U, V)[::2]]),
    "nv21": np.vstack([Y, in_turn(V, U)[::2]]),
}


def assert_bars(rgb):
    assert rgb.shape == BARS.shape and np.abs(rgb.astype(int) - BARS)[8, 16::32].max() <= 2


@pytest.mark.parametrize("padding", [0, 7])
@pytest.mark.parametrize("encoding", STORED)
def test_every_raw_encoding_gives_the_colour_bars(encoding, padding):
    assert_bars(decoded(raw(STORED[encoding], encoding, height=len(BARS), padding=padding)))


@pytest.mark.parametrize(
    ("stated", "given_to_opencv"),
    [
        ("png", BARS[..., ::-1]),
        ("rgb8; png compressed bgr8", BARS[..., ::-1]),
        ("bgr8; png compressed rgb8", BARS),
        ("rgb16; png compressed bgr16", BARS[..., ::-1].astype("u2") * 257),
        ("bayer_grbg8; png compressed ", mosaic("grbg")),
        ("bayer_grbg8; png compressed bgr8", BARS[..., ::-1]),
    ],
)
def test_a_compressed_image_follows_its_format_string(stated, given_to_opencv):
    assert_bars(decoded(compressed(cv2.imencode(".png", given_to_opencv)[1], stated)))


@settings(max_examples=150, derandomize=True)
@given(st.sampled_from([*STORED, "mono16"]), *[st.integers(0, 9)] * 3, st.integers(0, 200))
def test_any_raw_message_gives_a_picture_of_its_size_or_a_clear_error(
    encoding, height, width, step, length
):
    try:
        rgb = decoded(("Image", height, width, encoding, 0, step, np.ones(length, np.uint8)))
    except AdventrtError as error:
        assert "does not fit" in str(error)
    else:
        assert rgb.shape == (height, width, 3) and rgb.dtype == np.uint8
