import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_distrusted, assert_hides, assert_matches, cases, windows

from adventrt.cpp_ops import cpu, entropy_map
from adventrt.cpp_ops.plans import View


@given(case=cases())
def test_it_matches_float64(each_instruction_set, case):
    logits, shape, corners = case
    labels, entropy = entropy_map(logits, shape, corners)
    assert (labels.dtype, entropy.dtype, labels.shape) == (np.uint8, np.float32, shape)
    assert_matches(labels, entropy, logits, corners)


@given(case=cases(broken=True))
def test_a_logit_that_is_not_finite_is_never_confident(each_instruction_set, case):
    assert_distrusted(*entropy_map(*case), case[0], case[2])


@pytest.mark.parametrize("corners", [True, False])
def test_it_upsamples_as_pytorch_does(corners):
    torch = pytest.importorskip("torch")
    logits = np.random.default_rng(0).normal(0, 3, (19, 17, 33)).astype(np.float32)
    full = torch.nn.functional.interpolate(
        torch.tensor(logits)[None], (401, 703), mode="bilinear", align_corners=corners
    )[0]
    labels, entropy = entropy_map(logits, (401, 703), corners)
    assert (labels == full.argmax(0).numpy()).mean() > 0.9999
    assert (
        np.abs(entropy - torch.special.entr(full.softmax(0)).sum(0).numpy() / np.log(19)).max()
        < 1e-4
    )


def test_many_classes_just_below_the_cut_off_stay_within_the_tolerance():
    for classes in (2, 19, 255):
        logits = np.zeros((classes, 2, 200), np.float32)
        logits[0] = np.linspace(8, 24, 200)
        assert_matches(*entropy_map(logits, (20, 1600), True), logits, True)


@pytest.mark.parametrize("magnitude", [1e4, 1e30, 3e38])
def test_huge_logits_give_entropy_in_range(each_instruction_set, magnitude):
    logits = np.random.default_rng(0).choice([-magnitude, magnitude], (5, 6, 20))
    _, entropy = entropy_map(logits, (100, 200))
    assert entropy.min() >= 0 and entropy.max() <= 1


def test_known_values_and_ties():
    logits = np.zeros((19, 1, 1), np.float32)
    labels, entropy = entropy_map(logits, (4, 4))
    assert (labels == 0).all() and entropy == pytest.approx(1, abs=1e-5)
    logits[[3, 7]] = 50
    labels, entropy = entropy_map(logits, (4, 4))
    assert (labels == 3).all() and entropy == pytest.approx(0.2354, abs=1e-4)


def test_threads_and_memory_layout_do_not_change_the_answer():
    logits = np.random.default_rng(0).normal(0, 3, (30, 40, 11)).transpose(2, 0, 1)
    alone = entropy_map(np.ascontiguousarray(logits, np.float32), (600, 900), threads=1)
    for one, other in zip(alone, entropy_map(logits, [600, 900], threads=5), strict=True):
        np.testing.assert_array_equal(one, other)


def test_other_python_threads_run_meanwhile(monkeypatch):
    import sys

    logits = np.random.default_rng(0).standard_normal((255, 60, 100), np.float32)
    kernel, inside, seen = cpu._library.entropy, threading.Event(), []

    def announced(*arguments):
        inside.set()
        kernel(*arguments)
        inside.clear()

    monkeypatch.setattr(cpu._library, "entropy", announced)
    watcher = threading.Thread(target=lambda: seen.append(inside.wait(20) and inside.is_set()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)  # only a call that lets go of the GIL gives the watcher a turn
    try:
        watcher.start()
        entropy_map(logits, (2000, 3000), threads=1)
        watcher.join()
    finally:
        sys.setswitchinterval(interval)
    assert seen == [True]


@pytest.mark.parametrize(
    ("logits_shape", "size"),
    [
        ((1, 4, 4), (8, 8)),
        ((256, 4, 4), (8, 8)),
        ((4, 4), (8, 8)),
        ((3, 0, 4), (8, 8)),
        ((3, 4, 4), (0, 8)),
        ((3, 4, 4), (8, 10**6)),
        ((3, 4, 4), (8,)),
    ],
)
def test_impossible_shapes_are_refused(logits_shape, size):
    with pytest.raises(ValueError, match="must be"):
        entropy_map(np.zeros(logits_shape, np.float32), size)


@given(case=cases(), data=st.data())
def test_a_view_s_hidden_pixels_are_255_and_0_and_the_rest_are_the_window_s(
    each_instruction_set, case, data
):
    def within(logits, shape, corners, view):
        return entropy_map(logits, shape, corners, view=view)

    assert_hides(within, *case, data.draw(windows(case[1])))


@given(case=cases() | cases(broken=True), whole_lines=st.booleans(), data=st.data())
def test_totals_count_every_pixel(each_instruction_set, case, whole_lines, data):
    logits, (height, width), corners = case
    shape = height, width + -width % 16 * whole_lines
    view = data.draw(st.none() | windows(shape).map(lambda window: View.of(shape, window, None)))
    (labels, entropy), totals = cpu.entropy_map_with_totals(logits, shape, corners, view, 2)
    np.testing.assert_array_equal(totals[:256], np.bincount(labels.ravel(), minlength=256))
    assert totals[256] / 65535 == pytest.approx(entropy.sum(dtype=float), rel=1e-5, abs=1e-2)
