from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adventrt.train.comparison.intervals import groups_of, verdict


def coverage(images, gains_of, trials=600):
    """How often the interval holds the true change, 0, in a ratio of sums such as an IoU."""
    rng, groups, held = np.random.default_rng(0), groups_of(images), 0
    for _ in range(trials):
        sizes, gains = rng.lognormal(0, 0.5, len(images)), gains_of(rng)
        parts = np.array(
            [[sizes[group] @ gains[group], sizes[group].sum()] for group in groups.frames]
        )
        total, rest = parts.sum(0), parts.sum(0) - parts
        found = groups.interval(total[0] / total[1], rest[:, 0] / rest[:, 1])
        held += verdict(found) == "unclear"
    return held / trials


@pytest.mark.parametrize("lengths", [[30] * 4, [60, 40, 20, 10, 10, 5, 5], [4] * 50])
def test_the_interval_holds_the_truth_when_each_drive_has_its_own_luck(lengths):
    images = [
        Path(f"drive{d}_{i:05d}.png") for d, count in enumerate(lengths) for i in range(count)
    ]

    def gains_of(rng):
        luck = rng.normal(0, 0.05, len(lengths)).repeat(lengths)
        return luck + rng.normal(0, 0.02, len(images))

    assert 0.92 <= coverage(images, gains_of) <= 0.99


def test_the_interval_holds_the_truth_when_one_drive_s_neighbours_are_alike():
    def gains_of(rng):
        return np.convolve(rng.normal(0, 0.01, 209), np.ones(10), "valid")

    in_order = [Path(f"{i}.png") for i in range(200)]
    assert 0.92 <= coverage(in_order, gains_of) <= 0.99
    scattered = [Path(f"{i % 8}{i:03d}.png") for i in range(200)]  # so groups ignore the likeness
    assert coverage(scattered, gains_of) < 0.6


@pytest.mark.parametrize(
    "pattern",
    [
        "Seq0{drive}VD_f{frame:05d}.png",
        "frankfurt_{drive:06d}_{frame:06d}_leftImg8bit.png",
        "{frame}00_T0{drive}_CN_A.jpg",
        "2024010112000{drive}_{frame:06d}.jpg",
        "{drive}/{frame}.png",
        "{frame:02d}{drive:02d}-clip{drive}-{frame:06d}.png",
        "clip{drive}-{frame:04d}_jpg.rf.{frame}7c1{drive}234f.jpg",
    ],
)
def test_drives_are_known_by_their_files_names(pattern):
    images = [Path(pattern.format(drive=d, frame=f)) for f in range(1, 12) for d in range(6)]
    assert groups_of(images).frames == [list(range(d, 66, 6)) for d in range(6)]


@given(st.lists(st.text("ab01/_", min_size=1, max_size=8), min_size=1, max_size=60))
def test_every_frame_is_in_one_group_whatever_its_name(names):
    groups = groups_of([Path(f"{name}x.png") for name in names])
    frames = groups.frames
    assert all(frames) and sorted(i for group in frames for i in group) == list(range(len(names)))
    assert (groups.interval(0.0, np.zeros(len(frames))) is None) == (len(names) == 1)
