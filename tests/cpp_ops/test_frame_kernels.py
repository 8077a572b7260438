import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import windows
from PIL import Image

from adventrt.cpp_ops import resize
from adventrt.cpp_ops.cpu import carry, draw_overlay, resize_yuv
from adventrt.cpp_ops.plans import Window

shapes = st.tuples(st.integers(1, 120), st.integers(1, 120))


@given(shapes, shapes, st.sampled_from(["bilinear", "bicubic"]))
def test_resize_matches_pillow(each_instruction_set, source, size, kind):
    rgb = np.random.default_rng(0).integers(0, 256, (*source, 3), np.uint8)
    planes = [Image.fromarray(np.float32(rgb[..., c])) for c in range(3)]
    expected = np.dstack([p.resize(size[::-1], Image.Resampling[kind.upper()]) for p in planes])
    assert np.abs(resize(rgb, size, kind) - expected.clip(0, 255)).max() < 0.501


@given(shapes, st.integers(0, 40))
def test_colour_conversion_inverts_bt709_whatever_the_row_padding(half, padding):
    rng = np.random.default_rng(0)
    y, u, v = (
        rng.integers(0, 256, (n * half[0], n * half[1] + padding), np.uint8)[:, : n * half[1]]
        for n in (2, 1, 1)
    )
    to_yuv = [[0.2126, 0.7152, 0.0722], [-0.114572, -0.385428, 0.5], [0.5, -0.454153, -0.045847]]
    yuv = np.dstack([y, *(np.kron(c, np.ones((2, 2))) - 128 for c in (u, v))])
    expected = (yuv @ np.linalg.inv(to_yuv).T).clip(0, 255)
    assert np.abs(resize_yuv((y, u, v), (0.2126, 0.0722, True), y.shape) - expected).max() < 0.501


@given(shapes, shapes, st.sampled_from(["bilinear", "bicubic"]), st.data())
def test_planes_resize_as_their_rgb_does_in_any_window_and_as_nv12(
    each_instruction_set, half, size, kind, data
):
    rng, matrix = np.random.default_rng(0), (0.299, 0.114, False)
    shape = 2 * half[0], 2 * half[1]
    y = rng.integers(70, 180, shape, np.uint8)  # within the gamut, where both steps are linear
    u, v = rng.integers(100, 156, (2, *half), np.uint8)
    window = data.draw(windows(shape))
    rgb = resize_yuv((y, u, v), matrix, shape)
    expected = resize(window.of(rgb), size, kind)
    found = resize_yuv((y, u, v), matrix, size, kind, window=window)
    assert np.abs(found.astype(int) - expected).max() <= 1
    np.testing.assert_array_equal(resize(rgb, size, kind, window=window), expected)
    nv12 = y, np.dstack([u, v]).reshape(half[0], -1)
    np.testing.assert_array_equal(resize_yuv(nv12, matrix, size, kind, window=window), found)


def test_a_window_past_the_frame_is_refused():
    with pytest.raises(ValueError, match="reaches past"):
        resize(np.zeros((8, 8, 3), np.uint8), (4, 4), window=Window(0, 0, 9, 8))


@given(shapes, st.floats(0, 0.99))
def test_carried_logits_match_opencv_s_cubic_warp(grid, weight):
    rng = np.random.default_rng(0)
    earlier, logits = rng.normal(0, 3, (2, 3, *grid)).astype(np.float32)
    x, y = (rng.integers(0, 8 * side - 7, grid).astype(np.float32) / 8 for side in grid[::-1])
    warped = [cv2.remap(z, x, y, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE) for z in earlier]
    blended = carry(earlier, np.dstack([x, y, np.full(grid, weight)]), logits)
    np.testing.assert_allclose(blended, logits + weight * (warped - logits), atol=1e-3)
    np.testing.assert_allclose(carry(earlier, np.dstack([x, y, np.ones(grid)])), warped, atol=1e-3)


def test_a_broken_frame_is_not_blended_into_the_next_and_stays_broken_when_carried():
    broken, motion = np.full((2, 3, 3), np.nan, np.float32), np.full((3, 3, 3), 0.5)
    assert (carry(broken, motion, np.ones_like(broken)) == 1).all()
    assert np.isnan(carry(broken, 2 * motion)).all()


def test_the_overlay_blends_labels_on_the_left_and_shows_entropy_on_the_right():
    import av

    colours = np.zeros((512, 3), np.uint8)
    colours[1], colours[256], colours[511] = (200, 0, 40), (0, 0, 250), (250, 250, 0)
    labels, entropy = np.zeros((64, 64), np.uint8), np.zeros((64, 64), np.float32)
    labels[32:], entropy[:, 32:] = 1, 1
    background = np.full((60, 64), 128, np.uint8)
    canvas = draw_overlay(np.full((32, 32, 3), 100, np.uint8), labels, entropy, colours, background)
    rgb = av.VideoFrame.from_ndarray(canvas, "yuv420p").to_ndarray(
        format="rgb24", src_colorspace="ITU709"
    )
    found = rgb[[8, 24, 16, 16, 36], [16, 16, 40, 56, 8]].astype(int)
    expected = [(50, 50, 50), (150, 50, 70), (0, 0, 250), (250, 250, 0), (130, 130, 130)]
    assert np.abs(found - expected).max() <= 3
    assert (background == 128).all()
