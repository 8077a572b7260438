"""With the system's GStreamer. Its software decoders stand in for a Jetson's."""

import shutil
from contextlib import closing
from itertools import islice
from pathlib import Path

import av
import numpy as np
import pytest
from cameras import MEDIAMTX, PASSWORD, RtspCamera, number_in
from making import colour_bars, write_video
from PIL import Image

from adventrt.runtime import AdventrtError, infer
from adventrt.runtime.media import codecs, gstreamer, jetson
from adventrt.runtime.media.codecs import Codecs
from adventrt.runtime.media.sources import open_any, open_source

pytestmark = pytest.mark.skipif(not shutil.which(gstreamer.LAUNCHER), reason="no GStreamer")
JETSON = Codecs(decoder="nvv4l2decoder")


@pytest.fixture(autouse=True)
def one_index_of_plug_ins(monkeypatch, tmp_path_factory):
    """Each test has a cache folder of its own, in which GStreamer would take seconds to make it."""
    monkeypatch.setenv("GST_REGISTRY", str(tmp_path_factory.getbasetemp() / "gstreamer.bin"))


def read(name, count=None, **options):
    with closing(open_any(name, **options)) as source:
        return list(islice(source.frames(keep_yuv=True), count))


def test_a_pipeline_gives_results_as_any_live_source(bundle):
    name = "gst:videotestsrc is-live=true ! video/x-raw,format=NV12,width=1280,height=720"
    report = infer(name, model=bundle, max_frames=8, save="none", out="out")
    lines = Path("out/frames.jsonl").read_text().splitlines()
    assert report["frames"] == len(lines) == 8 and "latency" in lines[0]


@pytest.mark.parametrize(
    ("caps", "planes"),
    [
        ("format=NV12,width=320,height=64,colorimetry=bt709", 2),
        ("format=NV12,width=322,height=64,colorimetry=bt601", 2),
        ("format=NV12,width=320,height=64,colorimetry=1:3:5:1", 2),
        ("format=NV12,width=320,height=720", 2),
        ("format=I420,width=322,height=64,colorimetry=1:4:0:0", 3),
        ("format=I420,width=321,height=63", None),
        ("format=BGRx,width=321,height=63", None),
        ("format=YUY2,width=320,height=64,colorimetry=bt709", ...),
    ],
)
def test_colours_follow_the_caps_and_nv12_is_not_converted(caps, planes):
    source = "videotestsrc num-buffers=1 pattern=solid-color foreground-color=0xffdc1e1e"
    if "colorimetry" in caps:  # the test source itself knows no full range
        source += " ! video/x-raw,format=RGB ! videoconvert"
    (frame,) = read(f"gst:{source} ! 'video/x-raw, {caps}' ! appsink drop=true")
    assert np.abs(frame.rgb().astype(int) - (220, 30, 30)).max() <= 4
    assert f"width={frame.shape[1]},height={frame.shape[0]}" in caps
    if planes is not ...:
        assert (len(frame.image.planes) if planes else frame.image.ndim) == (planes or 3)


def test_padded_rows_are_not_sheared():
    Image.fromarray(bars := colour_bars()[:, :318]).save("bars.png")
    (frame,) = read(
        "gst:filesrc location=bars.png ! pngdec ! videoconvert ! video/x-raw,format=NV12"
    )
    assert np.abs(frame.rgb().astype(int) - bars)[:, 16::32].max() <= 3


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ("nosuchsrc", 'no element "nosuchsrc"'),
        ("videotestsrc ! fakesink", "must end in raw video"),
        ("videotestsrc ! 'video/x-raw", "quotes closed"),
        ("", "is no pipeline"),
        ("videotestsrc num-buffers=0", "gave no frame"),
        ("videotestsrc; touch made $(touch made) `touch made`", "erroneous pipeline"),
        ("filesrc location=gone.png ! pngdec", "filesrc0: Resource not found"),
        ("videotestsrc pattern=rtsp://cam:Hunter2@127.0.0.1/a", "could not set property"),
        ("videotestsrc ! video/x-raw,width=8200,height=16", "above the limit"),
    ],
)
def test_a_broken_pipeline_fails_at_once_with_its_cause(pipeline, message):
    with pytest.raises(AdventrtError, match=message) as caught:
        read(f"gst:{pipeline}")
    assert "Hunter2" not in str(caught.value) and not Path("made").exists()


def test_missing_gstreamer_is_named(monkeypatch):
    assert gstreamer.check_gstreamer().startswith("GStreamer 1.")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(AdventrtError, match=r"not installed; apt install gstreamer1\.0-tools"):
        read("gst:videotestsrc")


def test_a_pipeline_that_fails_after_its_first_frames_is_started_again(caplog):
    frames = read("gst:videotestsrc is-live=true ! identity error-after=4", 5)
    assert len(frames) == 5 and any(x.capture.gap for x in frames) and "reconnecting" in caplog.text


@pytest.fixture
def stand_in(monkeypatch):
    def choose(decoder="avdec_h264", *more):
        monkeypatch.setattr(jetson, "ELEMENTS", (decoder, *more, "!", "videoconvert"))

    choose()
    return choose


def write_clip(name, codec="libx264"):
    with av.open(name, "w") as container:
        settings = "keyint=9:bframes=3:b-adapt=0:scenecut=0" + ":log-level=0" * (codec == "libx265")
        options = {f"{codec[3:]}-params": settings}
        stream = container.add_stream(codec, 30, options, width=320, height=32)
        for index in range(40):
            frame = av.VideoFrame.from_ndarray(np.roll(colour_bars(32), 3 * index, 1), "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def assert_as_in_software(name):
    """Returns how many frames came from GStreamer, which alone gives two planes."""
    with closing(open_source(name, JETSON)) as source:
        frames = list(source.frames(keep_yuv=True))
    wanted = read(name)
    assert [(x.index, x.time) for x in frames] == [(x.index, x.time) for x in wanted]
    np.testing.assert_array_equal([x.rgb() for x in frames], [x.rgb() for x in wanted])
    return sum(len(getattr(x.image, "planes", ())) == 2 for x in frames)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "hevc.mp4"])
def test_a_plain_file_gives_the_same_frames_through_a_jetson_s_route(name, stand_in):
    write_clip(name, "libx265" if "hevc" in name else "libx264")
    stand_in("avdec_h265" if "hevc" in name else "avdec_h264")
    assert assert_as_in_software(name) == 40


@pytest.mark.parametrize("fault", ["error-after=12", "drop", "eos-after=12"])
def test_a_file_drops_no_frame_when_the_decoder_does(fault, stand_in, caplog):
    write_clip("a.mp4")
    if "drop" in fault:  # every other frame
        stand_in("avdec_h264", "!", "videorate", "max-rate=15")
    else:
        stand_in("avdec_h264", "!", "identity", fault)
    assert assert_as_in_software("a.mp4") < 40 and "decoding in software" in caplog.text


@pytest.mark.parametrize("options", [{"turn": 90}, {"full_range": True}])
def test_a_file_that_is_not_plain_is_left_to_software(options, stand_in):
    assert assert_as_in_software(write_video("a.mp4", [colour_bars()] * 3, **options)) == 0


def test_the_route_is_taken_only_on_a_jetson_whose_trial_passes(stand_in, monkeypatch):
    best = codecs.best_codecs.__wrapped__
    monkeypatch.setattr(codecs, "JETSON_RELEASE", Path("mark"))
    assert best().decoder != JETSON.decoder
    Path("mark").touch()
    assert best().decoder == JETSON.decoder
    stand_in("avdec_h264", "!", "videoconvert", "!", "video/x-raw,format=NV12,colorimetry=bt601")
    assert best().decoder != JETSON.decoder
    stand_in("nosuchdecoder")
    assert best().decoder != JETSON.decoder


@pytest.mark.skipif(not MEDIAMTX, reason="mediamtx is not installed")
def test_rtsp_comes_through_a_jetson_s_route_and_through_a_pipeline(stand_in, tmp_path, caplog):
    def from_gstreamer(name, **options):
        with closing(open_any(name, patience=30, **options)) as source:
            frames = islice(source.frames(keep_yuv=True), 400)
            found = islice((x for x in frames if len(x.image.planes) == 2), 15)
            return [number_in(x.rgb().argmax(2)) for x in found]

    with closing(RtspCamera(tmp_path)) as camera:
        pipeline = f"gst:rtspsrc location={camera.address} latency=0 protocols=tcp ! parsebin ! "
        pipeline += "avdec_h264 output-corrupt=false ! videoconvert ! video/x-raw,format=NV12"
        for numbers in (from_gstreamer(camera.address, codecs=JETSON), from_gstreamer(pipeline)):
            assert len(numbers) == 15 and numbers == sorted(set(numbers))
        with pytest.raises(AdventrtError, match=r"cannot be opened.*[Uu]nauthorized") as caught:
            read(pipeline.replace(PASSWORD, "wrongpw"))
        stand_in("nosuchdecoder")
        assert len(read(camera.address, 30, codecs=JETSON)) == 30
    assert "decoding in software" in caplog.text and PASSWORD not in caplog.text
    assert "wrongpw" not in str(caught.value)
