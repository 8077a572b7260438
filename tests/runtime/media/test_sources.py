import csv
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from making import colour_bars, write_video
from PIL import Image

from adventrt.runtime import AdventrtError
from adventrt.runtime.frames import Yuv420
from adventrt.runtime.media.sources import open_source
from adventrt.runtime.media.video_reader import VideoReader


def read(path):
    with closing(open_source(path)) as source:
        return list(source.frames())


def marked():
    rgb = np.zeros((64, 96, 3), np.uint8)
    rgb[:16, :16] = 255
    return rgb


@pytest.mark.parametrize("turn", [90, 180, 270])
def test_a_rotated_video_comes_out_upright(turn):
    stored = np.rot90(marked(), -turn // 90)
    (frame,) = read(write_video("turned.mp4", [stored], turn=turn))
    assert np.abs(frame.image.astype(int) - marked()).mean() < 2


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("matrix", [1, 6])
def test_colour_bars_are_within_three_levels(matrix, full_range):
    (frame,) = read(write_video("bars.mp4", [colour_bars()], matrix=matrix, full_range=full_range))
    assert np.abs(frame.image.astype(int) - colour_bars())[32, 16::32].max() <= 3


def test_every_form_of_video_gives_its_frames_size_and_span(shared):
    folder = shared / "data/video-forms"
    for row in csv.DictReader((folder / "expected.tsv").read_text().splitlines(), delimiter="\t"):
        with closing(open_source(folder / row["file"])) as source:
            seen = [
                (frame.image.shape, frame.time, frame.pixel_aspect) for frame in source.frames()
            ]
        shape, last_time, aspect = seen[-1]
        assert (len(seen), source.damage) == (int(row["frames"]), None), row
        assert shape == (int(row["height"]), int(row["width"]), 3), row
        assert last_time == pytest.approx(float(row["first_to_last_s"]), abs=2e-3), row
        assert aspect == Fraction(row["pixel_aspect"].replace(":", "/")), row


NOISE = np.random.default_rng(0).integers(0, 256, (30, 64, 64, 3), np.uint8)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cut.mp4", {"movflags": "faststart"}),
        ("cut.mp4", {"movflags": "empty_moov", "frag_duration": "130000"}),
        ("cut.mkv", {}),
        ("cut.ts", {}),
        ("cut.avi", {}),
        ("cut.flv", {}),
    ],
)
def test_a_recording_that_is_cut_short_gives_what_it_has_and_says_so(name, options):
    path = write_video(name, NOISE, options=options)
    with closing(open_source(path)) as source:
        assert (len(list(source.frames())), source.damage) == (30, None)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 7])
    with closing(open_source(path)) as source:
        assert 13 <= len(list(source.frames())) <= 16
    assert "cut short" in source.damage


def test_tags_that_are_not_utf8_do_not_matter():
    with av.open("tagged.mkv", "w") as container:
        container.metadata["title"] = "cafe"
        stream = container.add_stream("ffv1", 25, width=96, height=64)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(marked())) + stream.encode(None))
    Path("tagged.mkv").write_bytes(Path("tagged.mkv").read_bytes().replace(b"cafe", b"caf\xe9"))
    assert len(read("tagged.mkv")) == 1


def test_a_recording_whose_video_moves_to_another_pid_gives_every_frame():
    options = ({"mpegts_start_pid": "256"}, {"mpegts_start_pid": "300"})
    parts = [write_video("part.ts", [marked()] * 200, options=x).read_bytes() for x in options]
    Path("joined.ts").write_bytes(b"".join(parts))
    assert len(read("joined.ts")) == 400


def test_a_bad_image_among_others_is_named_and_left_out(caplog):
    for stem in "02":
        Image.fromarray(marked()).save(f"{stem}.png")
    Path("1.jpg").touch()
    assert [frame.index for frame in read(".")] == [0, 2] and "1.jpg" in caplog.text


def test_an_mp4_that_lost_its_index_is_explained():
    path = write_video("cut.mp4", NOISE)
    path.write_bytes(path.read_bytes()[:50000])
    with pytest.raises(AdventrtError, match="cut short before its index"):
        read(path)


@pytest.mark.parametrize("turn", [0, 90])
def test_a_mirrored_video_comes_out_upright(turn):
    stored = np.rot90(marked()[:, ::-1], -turn // 90)
    (frame,) = read(write_video("mirror.mp4", [stored], turn=turn, mirror=True))
    assert np.abs(frame.image.astype(int) - marked()).mean() < 2


@pytest.mark.parametrize(("transfer", "codes"), [(16, [0, 0.38, 0.58]), (18, [0, 0.38, 0.75])])
def test_hdr_s_black_grey_card_and_white_come_out_as_ordinary_ones(transfer, codes):
    """The codes are BT.2408's for PQ and for HLG."""
    rgb = (
        np.repeat(np.uint16(np.multiply(codes, 65535)), 32)[None, :, None]
        .repeat(32, 0)
        .repeat(3, 2)
    )
    rgb[:8] = rgb[0, 48] * (1.1, 1, 1)  # a little red
    with av.open("hdr.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=96, height=32, pix_fmt="yuv420p10le")
        frame = av.VideoFrame.from_ndarray(rgb, "rgb48le").reformat(
            format="yuv420p10le", dst_color_range=1, dst_colorspace=9
        )
        for tagged in (stream.codec_context, frame):
            tagged.color_trc, tagged.colorspace, tagged.color_range = transfer, 9, 1
        container.mux(stream.encode(frame) + stream.encode(None))
    assert np.abs(read("hdr.mkv")[0].image[16, 16::32] - np.array([[0], [108], [213]])).max() <= 4
    red, green, blue = read("hdr.mkv")[0].image[2, 48].tolist()
    assert 115 < red < 150 and 98 < green < 110 and 100 < blue < 112


def test_a_hardware_decoder_s_planes_give_the_same_picture():
    with av.open("nv12.nut", "w") as container:
        stream = container.add_stream("rawvideo", 25, width=320, height=64, pix_fmt="nv12")
        container.mux(stream.encode(av.VideoFrame.from_ndarray(colour_bars(), "rgb24")))
    with closing(open_source("nv12.nut")) as source:
        frame = next(source.frames(keep_yuv=True))
    assert isinstance(frame.image, Yuv420) and len(frame.image.planes) == 2
    assert np.abs(frame.rgb().astype(int) - colour_bars())[32, 16::32].max() <= 3


@pytest.mark.parametrize("name", ["a b é.mp4", "100%d.mp4", "12:30.mp4", "-x.MP4"])
def test_any_file_name_is_only_a_name(name):
    assert len(read(write_video(Path(name), [marked()] * 2))) == 2


def test_images_as_people_save_them():
    Path("folder/deeper").mkdir(parents=True)
    picture, exif = Image.fromarray(marked()), Image.Exif()
    exif[0x0112] = 6
    picture.rotate(90, expand=True).save("folder/frame1.JPG", exif=exif, quality=98)
    picture.convert("L").save("folder/frame2.png")
    picture.convert("RGBA").save("folder/frame10.PNG")
    picture.convert("P").save("folder/frame11.png")
    Image.fromarray(marked()[..., 0].astype(np.uint16) * 250 + 300).save("folder/frame20.png")
    picture.save("folder/deeper/0.bmp")
    Path("folder/._frame1.JPG").write_bytes(b"resource fork")
    frames = read("folder")
    assert [Path(frame.file).stem for frame in frames] == [
        "0", "frame1", "frame2", "frame10", "frame11", "frame20"
    ]  # fmt: skip
    assert all(np.abs(frame.image.astype(int) - marked()).mean() < 2 for frame in frames)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("gone.mp4", None, "does not exist"),
        ("empty.mp4", b"", "is empty"),
        ("junk.mp4", b"not a video" * 500, "not a readable video"),
        ("notes.txt", b"a line of text\n" * 500, "not a readable video"),
        ("junk.png", b"not an image", "not a readable image"),
    ],
)
def test_bad_files_are_named(name, content, message):
    if content is not None:
        Path(name).write_bytes(content)
    with pytest.raises(AdventrtError, match=f"{name}.* {message}"):
        read(name)


def test_a_frame_above_the_limit_is_refused():
    Image.new("L", (8200, 16)).save("wide.png")
    write_video("wide.mp4", [np.zeros((16, 8200, 3), np.uint8)])
    for name in ("wide.png", "wide.mp4"):
        with pytest.raises(AdventrtError, match="8200x16, above the limit"):
            read(name)


def assert_sought_frames_are_those_in_order(path, rng):
    """Returns the share of the wanted frames that could be sought."""
    every = [frame.image for frame in VideoReader(path).frames()]
    wanted = set(rng.integers(len(every), size=6).tolist())
    sought = list(VideoReader(path).sought(wanted, len(every)))
    for frame in sought:
        np.testing.assert_array_equal(frame.rgb(), every[frame.index])
    assert not list(VideoReader(path).sought(wanted, len(every) - 1))
    return len({frame.index for frame in sought} & wanted) / len(wanted)


@pytest.mark.parametrize(("name", "share"), [("a.mp4", 1), ("a.mkv", 1), ("a.ts", 0)])
@pytest.mark.parametrize("open_groups", [0, 1])
def test_seeking_gives_the_very_frames_of_a_pass(name, share, open_groups):
    with av.open(name, "w") as container:
        options = {"x264-params": f"keyint=9:scenecut=0:b-adapt=0:open-gop={open_groups}"}
        stream = container.add_stream("libx264", 25, options, width=320, height=32)
        for index in range(60):
            frame = av.VideoFrame.from_ndarray(np.roll(colour_bars(32), 3 * index, 1), "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    rng = np.random.default_rng(0)
    shares = [assert_sought_frames_are_those_in_order(Path(name), rng) for _ in range(8)]
    assert np.mean(shares) == share


def test_seeking_is_right_in_every_form_of_video(shared):
    rng, paths = np.random.default_rng(0), sorted((shared / "data/video-forms").glob("*.m[pko]*"))
    assert np.mean([assert_sought_frames_are_those_in_order(x, rng) for x in paths]) > 0.5
