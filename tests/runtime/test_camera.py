from pathlib import Path

import numpy as np
import pytest
from making import camera_file, panning, tiny_detector
from PIL import Image

from adventrt.runtime import AdventrtError, Predictor
from adventrt.runtime.camera import Camera, cameras_for

FRAME = panning(1)[0]
SCENE = np.ones(FRAME.shape[:2], bool)
SCENE[96:, 32:160] = False


def predict(bundle, rgb, **options):
    with Predictor(bundle, device="cpu", **options) as predictor:
        return predictor.predict(rgb)


def test_the_crop_comes_before_the_resize_and_results_keep_the_frame_s_size(bundle):
    result = predict(bundle, FRAME, camera=camera_file(crop=(21, 7, 180, 100)))
    alone = predict(bundle, FRAME[7:100, 21:180])
    assert result.labels.shape == result.entropy.shape == FRAME.shape[:2]
    np.testing.assert_array_equal(result.labels[7:100, 21:180], alone.labels)
    assert np.count_nonzero(result.labels == 255) == result.labels.size - alone.labels.size
    assert result.entropy.sum() == pytest.approx(alone.entropy.sum(), rel=1e-4)
    assert result.mean_entropy == pytest.approx(alone.mean_entropy, abs=1e-5)
    np.testing.assert_array_equal(result.label_shares, alone.label_shares)
    np.testing.assert_array_equal(result.statistics.regions, alone.statistics.regions)


def test_masked_pixels_are_255_and_0_and_count_in_nothing(bundle):
    result, whole = predict(bundle, FRAME, camera=camera_file(scene=SCENE)), predict(bundle, FRAME)
    np.testing.assert_array_equal(result.labels, np.where(SCENE, whole.labels, 255))
    np.testing.assert_array_equal(result.entropy, whole.entropy * SCENE)
    assert result.mean_entropy == pytest.approx(whole.entropy[SCENE].mean(), abs=1e-5)
    shares = np.bincount(whole.labels[SCENE], minlength=256) / SCENE.sum()
    np.testing.assert_allclose(result.label_shares, shares)
    assert result.invalid_share == 0


def test_boxes_are_in_the_whole_frame_s_pixels_and_none_is_centred_under_the_mask():
    detector = tiny_detector("detector")
    inside = predict(detector, FRAME[10:, 20:]).boxes
    boxes = predict(detector, FRAME, camera=camera_file(crop=(20, 10, 192, 128))).boxes
    assert inside and boxes == [box.moved(20, 10) for box in inside]
    scene = np.ones_like(SCENE)
    scene[boxes[0].centre_pixel] = False
    masked = predict(detector, FRAME, camera=camera_file(scene=scene, crop=(20, 10, 192, 128)))
    assert masked.boxes == boxes[1:]


@pytest.mark.parametrize(
    "drawn",
    [
        lambda: Image.fromarray(SCENE.astype(np.uint8)),
        lambda: Image.fromarray(SCENE.astype(np.uint16) * 65535),
        lambda: Image.fromarray(np.dstack([SCENE * np.uint8(255)] * 3)).quantize(2),
        lambda: Image.fromarray(np.dstack([SCENE * np.uint8(0)] * 3 + [~SCENE * np.uint8(255)])),
        lambda: Image.fromarray(SCENE[::2, ::2]),
    ],
    ids=["0 and 1", "16 bits", "palette", "black on a clear layer", "half size"],
)
def test_a_mask_is_read_however_it_was_saved(drawn):
    drawn().save("mask.png")
    Path("camera.toml").write_text('Mask = "mask.png"\r\n', encoding="utf-8-sig")
    np.testing.assert_array_equal(Camera.open("camera.toml").scene(SCENE.shape), SCENE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has mask, crop or both"),
        ("corp = [0, 0, 9, 9]", "corp"),
        ("crop = [0, 0, 0.5, 0.5]", "whole pixels"),
        ("crop = [50, 0, 20, 20]", "left, top, right, bottom"),
        ("crop = [0, 0, 1920, 900]", "reaches past a frame of 192x128"),
        ('mask = "missing.png"', "missing.png is not a readable image"),
        ('mask = "square.png"', "mask of 64x64"),
        ('mask = "painted.png"', "as a photo does"),
        ('mask = "white.png"', "of one shade"),
        ('mask = "camera.png"\ncrop = [40, 100, 150, 128]', "leaves no scene"),
        ("crop = " + "[" * 5000, "not a camera's profile"),
    ],
)
def test_a_wrong_profile_is_named(bundle, text, message):
    camera_file(scene=SCENE).write_text(text)
    Image.fromarray(np.eye(64, dtype=bool)).save("square.png")
    Image.fromarray(np.ones_like(SCENE)).save("white.png")
    Image.fromarray(FRAME * SCENE[..., None]).save("painted.png")
    with pytest.raises(AdventrtError, match=message):
        predict(bundle, FRAME, camera="camera.toml")


def test_each_source_takes_the_profile_that_names_it_or_else_the_unnamed_one():
    for name in ("front", "any"):
        camera_file(f"{name}.toml", crop=(0, 0, 9, 9))
    sources = [("a/front.mp4", "front.mp4"), ("rear.mp4",)]
    found = cameras_for(["front.mp4=front.toml", "any.toml"], sources)
    assert [camera.path.stem for camera in found] == ["front", "any"]
    assert cameras_for("front.mp4=front.toml", sources)[1] is None
    with pytest.raises(AdventrtError, match="names none of the sources"):
        cameras_for("side.mp4=front.toml", sources)
    with pytest.raises(AdventrtError, match="SOURCE=FILE"):
        cameras_for(["front.toml", "any.toml"], sources)


def test_a_mask_is_turned_by_its_exif_tag_as_a_frame_is():
    camera, tags = camera_file(scene=SCENE), Image.Exif()
    tags[274] = 3
    Image.fromarray(SCENE[::-1, ::-1]).save("camera.png", exif=tags)
    np.testing.assert_array_equal(Camera.open(camera).scene(SCENE.shape), SCENE)
