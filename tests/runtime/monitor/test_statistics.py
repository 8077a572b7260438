import json
from itertools import combinations

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adventrt.runtime import AdventrtError, ShiftAlarm
from adventrt.runtime.baseline import Baseline
from adventrt.runtime.frames import Result
from adventrt.runtime.monitor.statistics import THUMBNAIL, look_alike, measure, measure_thumbnails

CERTAIN = np.zeros(THUMBNAIL, np.float32)


def blotches(seed, shape=THUMBNAIL):
    coarse = np.random.default_rng(seed).integers(40, 256, (16, 32, 3), np.uint8)
    return cv2.resize(coarse, shape[::-1])


def disc(shape):
    """What a fisheye shows."""
    rows, columns = ((np.arange(side) + 0.5) / side - 0.5 for side in shape)
    return np.hypot(rows[:, None], columns) < 0.45


def events_of(baseline, frames, times=None):
    alarm = ShiftAlarm(baseline)
    for index, statistics in enumerate(frames):
        time = index / 25 if times is None else times[index]
        alarm.update(Result(index, time, None, THUMBNAIL, None, None, statistics=statistics))
    return alarm.events


CLEAR, BLACK = (measure_thumbnails(rgb, CERTAIN) for rgb in (blotches(0), 0 * blotches(0)))
BASELINE = Baseline.of_statistics([CLEAR])


@given(st.integers(0, 99))
def test_what_lies_under_the_mask_changes_nothing(seed):
    shape, logits = (256, 512), np.zeros((2, 32, 64), np.float32)
    bordered, other = (
        measure(
            np.where(disc(shape)[..., None], blotches(0, shape), x), logits, False, disc(THUMBNAIL)
        )
        for x in (np.uint8(0), blotches(seed, shape))
    )
    np.testing.assert_array_equal(bordered.regions, other.regions)
    np.testing.assert_array_equal(bordered.picture, other.picture)
    assert (bordered.whole.tolist(), bordered.signature) == (other.whole.tolist(), other.signature)


def test_a_plain_scene_in_a_black_border_measures_as_plain():
    scene = disc(THUMBNAIL)
    grey = np.where(scene[..., None], np.uint8([100] * 3), np.uint8(0))
    measured = measure_thumbnails(grey, scene * np.float32(0.5), scene)
    assert measured.whole.tolist() == pytest.approx([100, 0, 0.5, 100])
    assert measured.signature == 0 and np.isnan(measured.regions[:, 0, 0]).all()


def test_masked_cells_raise_no_alarm_and_leave_the_baseline_finite():
    scene = disc(THUMBNAIL)
    masked = measure_thumbnails(blotches(0) * scene[..., None], CERTAIN, scene)
    text = json.dumps(Baseline.of_statistics([masked]).content(), allow_nan=False)
    own = Baseline.from_content(json.loads(text))
    assert not own.known[0, 0] and own.known[4, 8]
    assert not events_of(own, [masked] * 30) and not events_of(own, [CLEAR] * 30)
    assert not events_of(BASELINE, [masked] * 30)
    foggy = measure_thumbnails((blotches(0) // 3 + 150) * scene[..., None], CERTAIN, scene)
    assert events_of(own, [foggy] * 30)[0].cause == "fog"
    mixed = Baseline.of_statistics([masked, CLEAR])
    np.testing.assert_array_equal(mixed.regions[..., 0, 0], BASELINE.regions[..., 0, 0])


@pytest.mark.parametrize("contrast", [1, 0.1, 0.02])
def test_frames_look_alike_at_any_contrast_only_if_they_are(contrast):
    def signature(seed, brightness=128):
        faint = brightness + contrast * (blotches(seed) - 128.0) * 0.9
        return measure_thumbnails(faint.astype(np.uint8), CERTAIN).signature

    assert not any(look_alike(*pair) for pair in combinations(map(signature, range(8)), 2))
    assert look_alike(signature(0), signature(0, 131))


def test_stored_signatures_with_few_bits_are_alike_only_if_they_share_them():
    assert not look_alike(0b111, 0b111000) and not look_alike(0, 0)
    assert look_alike(0b1111111, 0b1111110)


@pytest.mark.parametrize(
    "times",
    [
        [0] * 120,
        [1.8e9 + i / 25 for i in range(120)],
        [i / 25 - 50 for i in range(120)],
        [i % 7 / 25 for i in range(120)],
        [i / 25 - 1000 * (i > 45) for i in range(120)],
    ],
)
def test_an_event_starts_and_ends_whatever_the_clock_does(times):
    (event,) = events_of(BASELINE, [CLEAR] * 20 + [BLACK] * 20 + [CLEAR] * 80, times)
    assert (event.start_index, event.end_index, event.is_over) == (20, 39, True)
    assert not events_of(BASELINE, ([BLACK] * 4 + [CLEAR] * 16) * 6, times)


def test_an_alarm_says_what_it_lacks():
    with pytest.raises(AdventrtError, match="--frames"):
        ShiftAlarm(None)
    with pytest.raises(AdventrtError, match="segmenter"):
        events_of(BASELINE, [None])
