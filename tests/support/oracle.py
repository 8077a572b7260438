"""The fused pass written the slow way in float64, and inputs to try it on."""

import numpy as np
from hypothesis import strategies as st

from adventrt.cpp_ops.plans import View, Window


def _upsampled_axis(z, axis, outputs, align_corners):
    inputs = z.shape[axis]
    if align_corners:
        positions = np.linspace(0, inputs - 1, outputs)
    else:
        positions = (np.arange(outputs) + 0.5) / outputs * inputs - 0.5
    matrix = np.stack([np.interp(positions, np.arange(inputs), row) for row in np.eye(inputs)])
    return np.moveaxis(np.tensordot(z, matrix, (axis, 0)), -1, axis)


def upsampled(logits, shape, align_corners):
    z = _upsampled_axis(logits.astype(np.float64), 1, shape[0], align_corners)
    return _upsampled_axis(z, 2, shape[1], align_corners)


def assert_matches(labels, entropy, logits, align_corners):
    z = upsampled(logits, labels.shape, align_corners)
    gaps = z - z.max(0)
    log_p = gaps - np.log(np.exp(gaps).sum(0))
    expected = -(np.exp(log_p) * log_p).sum(0) / np.log(len(z))
    assert np.abs(entropy - expected).max() < 1e-4
    assert entropy.min() >= 0 and entropy.max() <= 1
    tie = 1e-6 * max(np.abs(logits).max(), 1)
    assert np.take_along_axis(gaps, labels[None].astype(int), 0).min() >= -tie


def assert_distrusted(labels, entropy, logits, align_corners):
    """Exactly the pixels that a non-finite logit has a weight in are invalid."""
    bad = ~np.isfinite(logits).all(0)
    reached = upsampled(bad[None], labels.shape, align_corners)[0] > 1e-9
    assert (labels[reached] == 255).all() and (entropy[reached] == 1).all()
    assert (labels[~reached] < len(logits)).all()
    assert np.isfinite(entropy).all()


@st.composite
def cases(draw, broken=False):
    """Logits, an output shape and a corner convention."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    classes = draw(st.sampled_from([2, 3, 4, 11, 19, 20, 150, 255]))
    cells = (draw(st.integers(1, 9)), draw(st.integers(1, 40)))
    logits = rng.standard_normal((classes, *cells)) * draw(st.sampled_from([0, 0.1, 1, 4, 10, 25]))
    if draw(st.booleans()):  # like a trained network: regions where one class stands out
        winners = rng.integers(classes, size=(cells[0], 1)) * np.ones(cells, int)
        logits += (np.arange(classes)[:, None, None] == winners) * draw(
            st.sampled_from([8, 15, 22])
        )
    for value in (np.nan, np.inf, -np.inf) if broken else ():
        logits[tuple(rng.integers(logits.shape))] = value
    shape = (draw(st.integers(1, 90)), draw(st.integers(1, 150)))
    return logits.astype(np.float32), shape, draw(st.booleans())


@st.composite
def windows(draw, shape):
    top, left = (draw(st.integers(0, side - 1)) for side in shape)
    bottom, right = draw(st.integers(top + 1, shape[0])), draw(st.integers(left + 1, shape[1]))
    return Window(left, top, right, bottom)


def assert_hides(entropy_map, logits, shape, corners, window):
    """`entropy_map(logits, shape, corners, view)` fills the window as if it were the frame."""
    blocks = np.random.default_rng(0).random((8, 8)) < 0.6
    scene = blocks[np.ix_(*(np.arange(side) * 8 // side for side in window.shape))]
    labels, entropy = entropy_map(logits, shape, corners, View.of(shape, window, scene))
    expected = entropy_map(logits, window.shape, corners, None)
    shown = np.zeros(shape, bool)
    window.of(shown)[:] = scene
    assert (labels[~shown] == 255).all() and (entropy[~shown] == 0).all()
    assert np.count_nonzero(labels[shown] != expected[0][scene]) <= scene.size // 1000
    np.testing.assert_allclose(entropy[shown], expected[1][scene], atol=1e-4)
