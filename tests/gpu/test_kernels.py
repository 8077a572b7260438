from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from making import colour_bars
from oracle import assert_distrusted, assert_hides, assert_matches, cases, windows

from adventrt.cpp_ops import cpu
from adventrt.cpp_ops.arguments import TOTALS_SHAPE
from adventrt.cpp_ops.plans import PlaneLayout

shapes = st.tuples(st.integers(1, 150), st.integers(1, 300))


def entropy_map(on_gpu, logits, shape, corners, view=None):
    _, labels, levels = on_gpu(
        lambda k, z, *maps: k.entropy(z, logits.shape, *maps, shape, corners, view),
        logits,
        np.full(shape, 254, np.uint8),
        np.full(shape, 1234, np.uint16),
    )
    return labels, levels / 65535


@given(case=cases())
def test_entropy_matches_float64(on_gpu, case):
    assert_matches(*entropy_map(on_gpu, *case), case[0], case[2])


@given(case=cases(broken=True))
def test_a_logit_that_is_not_finite_is_never_confident(on_gpu, case):
    assert_distrusted(*entropy_map(on_gpu, *case), case[0], case[2])


def test_entropy_matches_the_cpu_at_1080p(on_gpu):
    logits = np.random.default_rng(0).normal(0, 3, (19, 65, 129)).astype(np.float32)
    labels, entropy = entropy_map(on_gpu, logits, (1080, 1920), True)
    expected = cpu.entropy_map(logits, (1080, 1920), True)
    assert (labels == expected[0]).mean() > 0.9999
    assert np.abs(entropy - expected[1]).max() < 1e-4


def test_huge_logits_give_entropy_in_range(on_gpu):
    logits = np.full((4, 3, 3), -1e4, np.float32)
    logits[1:3] = 1e4
    labels, entropy = entropy_map(on_gpu, logits, (20, 20), True)
    assert (labels == 1).all() and entropy == pytest.approx(0.5, abs=1e-4)


@settings(max_examples=30)
@given(source=shapes, size=shapes, kind=st.sampled_from(["bilinear", "bicubic"]))
def test_resize_matches_the_cpu(on_gpu, source, size, kind):
    rgb = np.random.default_rng(0).integers(0, 256, (*source, 3), np.uint8)
    _, resized = on_gpu(
        lambda k, a, b: k.resize(a, PlaneLayout(source), b, size, kind),
        rgb,
        np.zeros((*size, 3), np.uint8),
    )
    assert np.abs(resized.astype(int) - cpu.resize(rgb, size, kind)).max() <= 1


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(("red", "blue"), [(0.299, 0.114), (0.2126, 0.0722)])
def test_colour_bars_survive_yuv(on_gpu, red, blue, full_range):
    rgb = colour_bars()
    luma = rgb @ np.array([red, 1 - red - blue, blue])
    u, v = ((rgb[..., c] - luma)[::2, ::2] / (2 - 2 * share) for c, share in ((2, blue), (0, red)))
    black, gain, chroma_gain = (0, 1, 1) if full_range else (16, 219 / 255, 224 / 255)
    planes = [black + gain * luma, 128 + chroma_gain * u, 128 + chroma_gain * v]
    yuv = np.concatenate([plane.ravel() for plane in planes]).round().astype(np.uint8)
    _, found = on_gpu(
        lambda k, a, b: k.resize(
            a, PlaneLayout(luma.shape, 3, (red, blue, full_range)), b, luma.shape
        ),
        yuv,
        rgb * 0,
    )
    assert np.abs(found.astype(int) - rgb).max() <= 2


@settings(max_examples=30)
@given(shape=shapes, half_panel=shapes)
def test_overlay_and_statistics_match_the_cpu(on_gpu, shape, half_panel):
    rng, panel = np.random.default_rng(0), (2 * half_panel[0], 2 * half_panel[1])
    labels = np.repeat(rng.integers(0, 256, shape, np.uint8), 5, 0)[: shape[0]]
    levels = rng.integers(0, 65536, shape, np.uint16)
    picture, colours = (rng.integers(0, 256, s, np.uint8) for s in ((*panel, 3), (512, 3)))
    background = np.full(((panel[0] + 4) * 3 // 2, 2 * panel[1]), 7, np.uint8)

    def overlay(k, picture, labels, levels, canvas):
        return k.overlay(picture, panel, labels, levels, shape, colours, canvas, panel[0] + 4)

    canvas = on_gpu(overlay, picture, labels, levels, background)[-1]
    expected = cpu.draw_overlay(picture, labels, np.float32(levels / 65535), colours, background)
    np.testing.assert_array_equal(canvas, expected)

    totals = on_gpu(
        lambda k, a, b, c: k.statistics(a, b, shape, c), labels, levels, np.ones(TOTALS_SHAPE, "u8")
    )[-1].sum(0)
    assert totals.tolist() == [*np.bincount(labels.ravel(), minlength=256), levels.sum(dtype=int)]


@settings(max_examples=30)
@given(case=cases(), data=st.data())
def test_a_view_s_hidden_pixels_are_255_and_0(on_gpu, case, data):
    assert_hides(partial(entropy_map, on_gpu), *case, data.draw(windows(case[1])))


@settings(max_examples=30)
@given(half=shapes, size=shapes, nv12=st.booleans(), data=st.data())
def test_a_window_of_planes_resizes_as_on_the_cpu(on_gpu, half, size, nv12, data):
    layout = PlaneLayout((2 * half[0], 2 * half[1]), 2 if nv12 else 3, (0.299, 0.114, False))
    rng, window = np.random.default_rng(0), data.draw(windows(layout.shape))
    planes = [rng.integers(0, 256, shape, np.uint8) for shape in layout.plane_shapes]
    _, resized = on_gpu(
        lambda k, a, b: k.resize(a, layout, b, size, "bicubic", window),
        np.concatenate([plane.ravel() for plane in planes]),
        np.zeros((*size, 3), np.uint8),
    )
    expected = cpu.resize_yuv(planes, layout.matrix, size, "bicubic", window=window)
    assert np.abs(resized.astype(int) - expected).max() <= 1


@settings(max_examples=15)
@given(grid=shapes)
def test_carried_logits_match_the_cpu(on_gpu, grid):
    rng = np.random.default_rng(0)
    earlier, logits = rng.normal(0, 3, (2, 3, *grid)).astype(np.float32)
    motion = rng.uniform((-3, -3, 0), (grid[1] + 3, grid[0] + 3, 1.3), (*grid, 3)).astype("f4")
    *_, found = on_gpu(lambda k, *at: k.carry(*at, logits.shape), earlier, motion, logits)
    np.testing.assert_allclose(found, cpu.carry(earlier, motion, logits), atol=1e-3)
