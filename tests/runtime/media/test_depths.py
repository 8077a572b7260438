"""One source has one scale, however dark some of its frames are."""

from contextlib import closing
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from recorded import compressed, raw, write_bag

from adventrt.runtime.media.images import read_rgb
from adventrt.runtime.media.sources import frames_at, open_source

DAY = np.random.default_rng(0).integers(0, 4096, (32, 48), np.uint16)
NIGHT = DAY // 20
DRIVE = [NIGHT, np.full_like(DAY, 256), DAY // 5, DAY, NIGHT]


def greys(name):
    with closing(open_source(name)) as source:
        return [frame.rgb()[..., 0] for frame in source.frames()]


def as_folder(frames):
    for index, levels in enumerate(frames):
        Path(f"drive/{index // 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(levels).save(f"drive/{index // 2}/{index}.tif")
    return "drive"


def as_stack(frames):
    first, *rest = map(Image.fromarray, frames)
    first.save("drive.tif", save_all=True, append_images=rest)
    return "drive.tif"


def as_video(frames):
    with av.open("drive.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=48, height=32, pix_fmt="gray16le")
        for levels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(levels, "gray16le")))
        container.mux(stream.encode(None))
    return "drive.mkv"


def as_raw_topic(frames):
    return write_bag("drive", {"/image": [raw(levels, "mono16") for levels in frames]})


def as_png_topic(frames):
    files = [cv2.imencode(".png", levels)[1].tobytes() for levels in frames]
    return write_bag("drive", {"/image": [compressed(file, "png") for file in files]})


@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize("write", [as_folder, as_stack, as_video, as_raw_topic, as_png_topic])
def test_a_dark_frame_stays_dark_even_if_it_comes_first(write, bits, caplog):
    name = write([levels << (bits - 12) for levels in DRIVE])
    np.testing.assert_array_equal(greys(name), [levels >> 4 for levels in DRIVE])
    assert caplog.text.count("reading it as") == (bits == 12)
    (again,) = frames_at(name, {0: "0/0.tif" if write is as_folder else None})
    np.testing.assert_array_equal(again.rgb()[..., 0], NIGHT >> 4)


def test_a_dim_source_of_12_bits_that_were_shifted_up_stays_dim():
    np.testing.assert_array_equal(greys(as_folder([DAY // 5 << 4])), [DAY // 5 >> 4])


def test_dark_floats_among_levels_are_levels_too():
    frames = [np.float32(DAY >> shift) for shift in (11, 8, 4)]
    np.testing.assert_array_equal(greys(as_folder(frames)), frames)


def test_an_image_that_is_read_for_training_has_the_scale_of_those_beside_it():
    Image.fromarray(NIGHT).save("night.png"), Image.fromarray(DAY).save("day.png")
    Path("broken.png").write_bytes(b"no picture")
    np.testing.assert_array_equal(read_rgb(Path("night.png"))[..., 0], NIGHT >> 4)


@pytest.mark.parametrize("spread", [1, 16])
def test_a_pngs_significant_bits_are_believed(spread):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"sBIT", bytes([12]))
    Image.fromarray(NIGHT * spread).save("night.png", pnginfo=chunks)
    np.testing.assert_array_equal(greys("night.png"), [NIGHT >> 4])


def test_a_tiffs_white_is_believed_unless_it_is_only_its_own_peak():
    Image.fromarray(NIGHT).save("night.tif", tiffinfo={281: 4095})
    np.testing.assert_array_equal(greys("night.tif"), [NIGHT >> 4])
    Path("drive").mkdir()
    for index, levels in enumerate([DAY.clip(0, 1023), DAY]):
        Image.fromarray(levels).save(f"drive/{index}.tif", tiffinfo={281: int(levels.max())})
    np.testing.assert_array_equal(greys("drive"), [DAY.clip(0, 1023) >> 4, DAY >> 4])


@pytest.mark.parametrize(("magic", "channels"), [(b"P5", 1), (b"P6", 3)])
def test_a_pnms_maxval_is_believed(magic, channels):
    samples = np.dstack([NIGHT] * channels).astype(">u2").tobytes()
    Path("night.pnm").write_bytes(magic + b" 48 32 4095\n" + samples)
    np.testing.assert_allclose(greys("night.pnm")[0].astype(int), NIGHT >> 4, atol=1)
