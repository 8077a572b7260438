"""Files and folders that could be misread, or partly passed over, without a word."""

import io
import tarfile
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from making import colour_bars, write_video
from PIL import Image
from recorded import encoded

from adventrt.runtime import AdventrtError
from adventrt.runtime.media.images import exif_orientation, read_rgb
from adventrt.runtime.media.sources import (
    frames_at,
    is_unchanged,
    open_source,
    sources_in,
    stamp_of,
)

BARS = colour_bars(32)
GREY = np.random.default_rng(0).integers(0, 256, (32, 48), np.uint8)


def read(name):
    with closing(open_source(name)) as source:
        return list(source.frames())


def put(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(encoded(BARS, "JPEG"))


def write_reordered(name, ticks, restamp=False):
    """H.264 with B-frames, at 30 ticks a second."""
    with av.open(name, "w") as container:
        options = {"x264-params": "bframes=3:b-adapt=0:keyint=9:scenecut=0"}
        stream = container.add_stream("libx264", 30, options, width=320, height=32)
        packets = []
        for tick in ticks:
            frame = av.VideoFrame.from_ndarray(np.roll(BARS, 3 * tick, 1), "rgb24")
            frame.pts = tick
            packets += stream.encode(frame)
        for tick, packet in zip(ticks, packets + stream.encode(None), strict=True):
            if restamp:  # as a recorder does that stamps packets when they come
                packet.pts = packet.dts = tick
            container.mux(packet)


@pytest.mark.parametrize("name", ["a.avi", "a.asf", "a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize("restamp", [False, True])
def test_frames_that_are_stored_out_of_order_get_their_own_times(name, restamp):
    ticks = [*range(20), *range(30, 40)] if restamp else range(30)
    write_reordered(name, ticks, restamp)
    frames = read(name)
    assert [x.time for x in frames] == pytest.approx(np.divide(ticks, 30), abs=2e-3)
    for again in frames_at(name, dict.fromkeys([1, 2, 3, 11, 29]), 30):
        np.testing.assert_array_equal(again.rgb(), frames[again.index].image)


@pytest.mark.parametrize(
    ("name", "codec", "options", "is_timed"),
    [
        ("a.hevc", "libx265", {"x265-params": "log-level=0:vui-timing-info=0"}, False),
        ("a.mjpeg", "mjpeg", {}, False),
        ("a.h264", "libx264", {}, True),
    ],
)
def test_a_bare_stream_s_rate_is_its_own_or_is_said_to_be_assumed(
    name, codec, options, is_timed, caplog
):
    with av.open(name, "w") as container:
        stream = container.add_stream(codec, 10, options, width=320, height=32)
        stream.codec_context.pix_fmt = "yuvj420p"
        for _ in range(3):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(BARS, "rgb24")))
        container.mux(stream.encode(None))
    assert read(name)[-1].time == pytest.approx(0.2 if is_timed else 0.08)
    assert ("frame rate is taken as 25" in caplog.text) != is_timed


def write_tracks(name, levels, **options):
    with av.open(name, "w", "mp4", options) as container:
        streams = [container.add_stream("libx264", 25, width=64, height=32) for _ in levels]
        for stream, level in zip(streams, levels, strict=True):
            picture = np.full((32, 64, 3), level, np.uint8)
            for _ in range(3):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
            container.mux(stream.encode(None))


def test_each_track_of_a_file_is_a_source(caplog):
    write_tracks("dash#1.mp4", [50, 200])
    assert sources_in(".") == ["dash#1.mp4#1", "dash#1.mp4#2"]
    assert [read(x)[0].image.mean() for x in sources_in(".")] == pytest.approx([50, 200], abs=2)
    assert next(frames_at("dash#1.mp4#2", {1: None}, 3)).rgb().mean() > 190 and not caplog.text
    assert read("dash#1.mp4")[0].image.mean() < 60 and "2 video tracks" in caplog.text
    with pytest.raises(AdventrtError, match="no such track"):
        read("dash#1.mp4#3")


def test_a_photo_in_tiles_is_refused_and_not_read_as_one_of_them():
    write_tracks("photo.heic", [50, 200], brand="heic")
    with pytest.raises(AdventrtError, match=r"tiles.*JPEG"):
        read(*sources_in("photo.heic"))


def test_an_archive_of_jpegs_is_not_taken_for_a_video():
    content = encoded(BARS, "JPEG")
    with tarfile.open("frames.tar", "w") as archive:
        for index in range(20):
            entry = tarfile.TarInfo(f"{index}.jpg")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    with pytest.raises(AdventrtError, match="not a readable video"):
        read("frames.tar")


@pytest.mark.parametrize("name", ["stack.tif", "moving.png", "moving.webp"])
def test_a_file_of_several_pictures_gives_them_all_or_is_counted(name, caplog):
    first, *others = (Image.fromarray(np.roll(BARS, 32 * x, 1)) for x in range(3))
    first.save(name, save_all=True, append_images=others, duration=100, lossless=True)
    frames = read(name)
    assert [x.time for x in frames] == [0, 0.1, 0.2]
    np.testing.assert_array_equal(next(frames_at(name, {2: None})).image, others[1])
    np.testing.assert_array_equal(frames[1].image, others[0])
    assert len(read(".")) == 1 and f"hold several (1: {name})" in caplog.text


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm"])
@pytest.mark.parametrize("factor", [1, 4, 16, 64, 256, 257])
def test_an_image_in_16_bits_reads_as_in_8_however_many_it_uses(factor, suffix, colour):
    rgb = BARS if colour else np.dstack([GREY] * 3)
    cv2.imwrite(f"a{suffix}", (rgb[..., ::-1] if colour else GREY).astype(np.uint16) * factor)
    np.testing.assert_array_equal(read_rgb(Path(f"a{suffix}")), rgb)


def test_a_grey_video_of_12_bits_in_16_is_not_black():
    with av.open("a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=48, height=32, pix_fmt="gray16le")
        frame = av.VideoFrame.from_ndarray(GREY.astype(np.uint16) * 16, "gray16le")
        container.mux(stream.encode(frame) + stream.encode(None))
    np.testing.assert_array_equal(read("a.mkv")[0].image[..., 0], GREY)


def test_a_dark_image_that_was_widened_to_16_bits_stays_dark():
    Image.fromarray((GREY // 8).astype(np.uint16) * 257).save("night.png")
    np.testing.assert_array_equal(read_rgb(Path("night.png"))[..., 0], GREY // 8)


def test_floats_are_read_if_their_white_is_plain_and_refused_if_not():
    for scale in (255, 1):
        Image.fromarray(np.float32(GREY / scale)).save("a.tif")
        np.testing.assert_array_equal(read("a.tif")[0].image[..., 1], GREY)
    for levels in (GREY / 64 - 2, GREY / 30, GREY * np.nan):
        Image.fromarray(np.float32(levels)).save("a.tif")
        with pytest.raises(AdventrtError, match="black and white are not known"):
            read("a.tif")
    cv2.imwrite("a.pfm", np.float32(BARS / 255))
    with pytest.raises(AdventrtError, match="linear light"):
        read("a.pfm")


def test_a_turn_is_known_from_the_header():
    exif = Image.Exif()
    exif[0x0112] = 3
    Image.fromarray(BARS).save("turned.jpg", exif=exif), put("plain.jpg")
    assert [exif_orientation(Path(x)) for x in ("turned.jpg", "plain.jpg")] == [3, 1]


def test_linked_folders_are_read_once_and_whatever_is_passed_over_is_counted(caplog):
    put("all/monday/a.jfif", "all/monday/b.jpe", "elsewhere/c.jpg", "beside.jpg")
    put(*(f"all/{x}.heic" for x in range(5)))
    links = {"tuesday": "../elsewhere", "latest": "monday", "up": "..", "gone": "nowhere"}
    for name, target in links.items():
        Path("all", name).symlink_to(target)
    assert [x.file for x in read("all")] == ["monday/a.jfif", "monday/b.jpe", "tuesday/c.jpg"]
    assert "(6: 0.heic, 1.heic, 2.heic, ...)" in caplog.text


def test_a_folder_of_clips_counts_the_thumbnails_that_it_leaves(caplog):
    put("card/a.jpg"), write_video("card/a.mp4", [BARS])
    assert sources_in("card") == [Path("card/a.mp4")] and "images (1: a.jpg)" in caplog.text


def test_stamps_of_the_first_release_match_while_their_files_are_unchanged():
    put("all/a.jpg", "elsewhere/b.jpg")
    stat = Path("all/a.jpg").stat()
    stamp = sha256(ascii([("a.jpg", stat.st_size, stat.st_mtime_ns)]).encode()).hexdigest()[:16]
    assert stamp_of("all") == stamp_of("all/a.jpg") == stamp
    put("all/c.jfif"), Path("all/more").symlink_to("../elsewhere")
    assert stamp_of("all") != stamp and is_unchanged("all", stamp)
    Path("all/a.jpg").write_bytes(b"other")
    assert not is_unchanged("all", stamp) and not is_unchanged("gone", None)
