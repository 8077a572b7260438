from pathlib import Path

import numpy as np
import pytest
from making import tiny_bundle
from PIL import Image

from adventrt.export import export
from adventrt.export.samples import Footage, gather_samples
from adventrt.runtime import AdventrtError, infer
from adventrt.runtime.bundle import Bundle

EYE = np.eye(3)
BARS = np.kron(np.uint8(60 + 140 * EYE)[None], np.ones((64, 32, 1), np.uint8))


def top_half_only():
    Image.fromarray(np.indices((64, 96))[0] < 32).save("mask.png")
    Path("masked.toml").write_text('mask = "mask.png"')
    return "masked.toml"


def with_bonnet(name, bonnet):
    frame = BARS.copy()
    frame[40:] = bonnet
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(frame).save(name)
    return name


def test_each_source_is_cropped_by_its_own_camera_before_the_resize(bundle):
    Image.fromarray(np.pad(BARS, ((30, 6), (4, 100), (0, 0)))).save("front.png")
    Image.fromarray(BARS).save("rear.png")
    Path("front.toml").write_text("crop = [4, 30, 100, 94]")
    footage = Footage(frames=["front.png", "rear.png"], camera="front.png=front.toml")
    samples = gather_samples(footage, Bundle.open(bundle).interface)
    assert [(x.rgb == BARS).all() for x in samples.calibration + samples.check] == [True, True]


def test_masked_pixels_count_in_no_gate_and_no_baseline():
    # In the grey bonnet the classes all but tie, so INT8 turns its labels.
    model = tiny_bundle("plain", [EYE, EYE / 16])
    grey = with_bonnet("grey.png", np.random.default_rng(0).integers(100, 102, (24, 96, 3)))
    with pytest.raises(AdventrtError, match="Nothing was written"):
        export(model, precision="int8", frames=grey, trt=True)
    options = {"precision": "int8", "camera": top_half_only(), "trt": True}
    first = Bundle.open(export(model, frames=grey, **options)["bundle"])
    second = Bundle.open(export(model, frames=with_bonnet("dark.png", 0), **options)["bundle"])
    assert first.receipt["checks"]["model.onnx"]["label_agreement"] > 0.99
    assert first.baseline.whole == pytest.approx(second.baseline.whole, abs=1e-3)


def test_masked_labels_count_in_no_calibration(bundle):
    with_bonnet("data/images/0.png", (200, 0, 0))
    truth = BARS.argmax(2).astype(np.uint8)
    truth[40:] = 2
    Path("data/labels").mkdir()
    Image.fromarray(truth).save("data/labels/0.png")
    Path("data/classes.txt").write_text("red\ngreen\nblue\n")
    plain, masked = (
        export(bundle, labelled="data", error_rate=0.5, camera=camera)["calibration"]["after"]
        for camera in (None, top_half_only())
    )
    assert plain["accuracy_at_coverage"]["1.0"] < 0.7 < 0.99 < masked["accuracy_at_coverage"]["1.0"]


def test_a_frame_that_is_blank_wherever_it_shows_the_scene_is_blank(bundle):
    Image.fromarray(BARS * (np.indices((64, 96, 3))[0] >= 40).astype("u1")).save("covered.png")
    with pytest.raises(AdventrtError, match="only blank frames"):
        export(bundle, frames="covered.png", camera=top_half_only())


def test_a_bag_s_topic_is_footage(bundle, clip):
    pytest.importorskip("rosbags")
    infer(clip, model=bundle, save="bag", out="results")
    (bag,) = Path("results").glob("**/*.mcap")
    with pytest.raises(AdventrtError, match="nope") as refusal:
        export(bundle, frames=bag, topic="/nope")
    topic = next(x.strip(",;()") for x in str(refusal.value).split() if "entropy" in x)
    samples = gather_samples(Footage(frames=bag, topic=topic), Bundle.open(bundle).interface)
    assert len(samples.calibration) == len(samples.check) == 6


@pytest.mark.parametrize("options", [{"camera": "a.toml"}, {"topic": "/image"}])
def test_options_about_footage_need_some(options, bundle):
    with pytest.raises(AdventrtError, match=r"with --frames"):
        export(bundle, **options)


def test_only_with_no_labelled_frames_changes_nothing(bundle):
    report = export(bundle, frames=with_bonnet("frame.png", 0), only="a*")
    assert report["receipt"]["frames"] and Bundle.open(report["bundle"]).baseline


def test_a_labelled_set_as_footage_gives_its_images_and_not_its_masks(bundle):
    for split in ("train", "val"):
        with_bonnet(f"set/leftImg8bit/{split}/ulm/ulm_000000_000019_leftImg8bit.png", 0)
        with_bonnet(f"set/gtFine/{split}/ulm/ulm_000000_000019_gtFine_color.png", 255)
    samples = gather_samples(Footage(frames="set"), Bundle.open(bundle).interface)
    assert [x.rgb[-1].max() for x in samples.calibration + samples.check] == [0, 0]
