"""Dirt stays put while the scene moves. The baseline is another camera's, unless a test says so."""

import cv2
import numpy as np
import pytest
from faults import mud, shadow
from hypothesis import given, settings
from hypothesis import strategies as st

from adventrt.runtime import Result, ShiftAlarm
from adventrt.runtime.baseline import Baseline
from adventrt.runtime.monitor.statistics import THUMBNAIL, measure_thumbnails

CERTAIN = np.zeros(THUMBNAIL, np.float32)
BLOCKS = np.random.default_rng(0).integers(20, 220, (16, 200, 3), np.uint8)
TOWN = cv2.resize(BLOCKS, (800, 64))


def street(index):
    """Buildings go by, between a blank sky and blank tarmac."""
    rgb = TOWN[:, 2 * index :][:, :128].copy()
    rgb[:14], rgb[42:] = (150, 180, 230), 100
    return rgb


def painted(rgb, *where, colour=(40, 40, 40)):
    rgb = rgb.copy()
    for place in where:
        rgb[place] = colour
    return rgb


def baseline_of(frames):
    return Baseline.of_statistics(measure_thumbnails(x, CERTAIN) for x in frames)


DRIVE = [street(index) for index in range(100)]
BUSY_ALL_OVER = baseline_of([TOWN[:, :128].copy(), street(200)[::-1].copy(), street(200) // 2 + 30])
BLOT = np.s_[18:40, 30:56]


def events_of(frames, baseline=BUSY_ALL_OVER, scene=None, rate=25):
    alarm = ShiftAlarm(baseline)
    for index, rgb in enumerate(frames):
        statistics = measure_thumbnails(rgb, CERTAIN, scene)
        alarm.update(Result(index, index / rate, None, (0, 0), None, None, statistics=statistics))
    return alarm.events


@pytest.mark.parametrize("rate", [5, 10, 15, 25, 30, 60])
def test_dirt_is_raised_within_a_second_where_it_is_and_ends_when_it_is_wiped(rate):
    frames = [street(index * 25 // rate) for index in range(5 * rate)]
    frames[rate : 3 * rate] = [painted(x, BLOT) for x in frames[rate : 3 * rate]]
    (event,) = events_of(frames, rate=rate)
    assert event.cause == "dirty" and event.is_over
    assert 1 <= event.start < 1.25 and event.raised <= 2 and 2.7 < event.end < 3.25
    assert event.content()["region"] == [3 / 16, 2 / 8, 7 / 16, 5 / 8]


@settings(max_examples=25)
@given(st.integers(0, 999))
def test_a_shadow_that_stays_put_is_no_dirt(seed):
    assert not events_of([shadow(x, seed) for x in DRIVE[:30]])


@pytest.mark.parametrize("seed", range(4))
def test_mud_is_found_though_it_was_there_from_the_first_frame(seed):
    assert [x.cause for x in events_of([mud(x, seed) for x in DRIVE[:25]])] == ["dirty"]


@pytest.mark.parametrize(
    ("where", "colour"),
    [
        ([], 0),
        ([np.s_[:14]], (30, 35, 45)),  # a night sky
        ([np.s_[4:30, 40:80]], (240, 240, 240)),  # sky, between trees
        ([np.s_[50:, 20:108]], (130, 30, 20)),  # a red bonnet
        ([np.s_[:, :16], np.s_[:, -16:]], 0),  # a narrower picture's bars
    ],
)
def test_what_is_always_blank_for_some_camera_is_no_dirt(where, colour):
    assert not events_of([painted(x, *where, colour=colour) for x in DRIVE[:40]])


def test_a_parked_van_is_no_dirt_while_we_stand_and_traffic_passes():
    waiting = [painted(DRIVE[0], BLOT) for _ in range(50)]
    for frame, moving in zip(waiting, DRIVE, strict=False):
        frame[28:42, 56:] = moving[28:42, 56:]
    assert not events_of(waiting)


def test_dirt_stays_one_event_through_a_stop_a_black_frame_and_a_tunnel():
    frames = [painted(x, BLOT) for x in DRIVE]
    frames[8] = 0 * frames[8]
    stop, tunnel = [frames[29]] * 100, [x // 8 for x in frames[30:50]]
    (event,) = events_of(frames[:30] + stop + tunnel + frames[50:])
    assert event.raised < 1 and event.end_index == 199 and event.cause == "dirty"


def test_tape_along_an_edge_is_dirt_if_it_came_at_once_or_hides_much():
    across_the_top = DRIVE[:10] + [painted(x, np.s_[:26]) for x in DRIVE[10:35]]
    one_side = [painted(x, np.s_[:, :45]) for x in DRIVE[:25]]
    assert [x.cause for x in events_of(across_the_top) + events_of(one_side)] == ["dirty"] * 2


def test_a_mount_is_excused_by_the_cameras_own_baseline_or_its_mask():
    frames = [painted(x, BLOT) for x in DRIVE]
    scene = painted(np.ones(THUMBNAIL, bool), BLOT, colour=False)
    own = baseline_of(frames[50:])
    assert events_of(frames[:40]) and not events_of(frames[:40], own)
    assert not events_of(frames[:40], scene=scene)
    dirty = [painted(x, np.s_[18:40, 80:106]) for x in frames[:40]]
    for (event,) in (events_of(dirty, own), events_of(dirty, scene=scene)):
        assert event.content()["region"][0] > 0.5


def test_motion_under_the_mask_is_not_the_scenes():
    scene = painted(np.ones(THUMBNAIL, bool), np.s_[:, 58:], colour=False)
    frames = [np.where(scene[..., None], painted(DRIVE[0], BLOT), x) for x in DRIVE[:30]]
    assert events_of(frames) and not events_of(frames, scene=scene)
