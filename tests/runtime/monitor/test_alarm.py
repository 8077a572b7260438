import json
from pathlib import Path

import numpy as np
import pytest
from browsing import page_in_a_browser
from faults import CAUSES, blurred, covered, darkness, fog
from hypothesis import given
from hypothesis import strategies as st
from making import tiny_bundle, write_video
from reading import lines

from adventrt.export import export
from adventrt.runtime import Predictor, ShiftAlarm, infer
from adventrt.runtime.baseline import Baseline
from adventrt.runtime.frames import Result, Size
from adventrt.runtime.monitor.statistics import THUMBNAIL, measure_thumbnails
from adventrt.train.data.streets import drive

FRAMES = list(drive(Size(256, 128), 120, fog=False))


@pytest.fixture(scope="module")
def watchful(tmp_path_factory):
    """A model whose class names are markup, with the clear street as its baseline."""
    folder = tmp_path_factory.mktemp("watchful")
    plain = tiny_bundle(folder / "plain", classes=("<i>red</i>", "green & $blue", "<script>"))
    return export(plain, out=folder / "bundle", frames=write_video(folder / "own.mp4", FRAMES))[
        "bundle"
    ]


def with_fault(name, fault):
    return write_video(name, [fault(x) if 25 <= i < 60 else x for i, x in enumerate(FRAMES)])


@pytest.mark.parametrize("kind", [fog, darkness, covered, blurred])
def test_a_fault_is_one_event_with_its_start_end_and_cause(kind, watchful):
    report = infer(with_fault("drive.mp4", kind), model=watchful, out="out", save="none")
    (event,) = map(json.loads, Path("out/events.jsonl").read_text().splitlines())
    assert (event["start_index"], event["end_index"], event["cause"]) == (25, 59, CAUSES[kind])
    assert event["over"] and event["raised"] - event["start"] < 1 == report["sources"][0]["events"]
    assert [line.get("alarm") for line in lines("out")][20::20] == [None, *[CAUSES[kind]] * 3, None]


def test_the_starter_is_silent_on_other_streets_and_not_at_night_in_fog_or_in_a_park(shared):
    def causes(name, frames):
        alarm = ShiftAlarm(predictor.bundle.baseline)
        for result in predictor.stream(shared / "data" / name, max_frames=frames):
            alarm.update(result)
        return [event.cause for event in alarm.events]

    with Predictor(device="cpu") as predictor:
        assert causes("sequence/images", 15) == causes("kitti-val/images", 15) == []
        assert causes("night-and-snow", 13) == ["dark"]
        assert causes("boxes-fog-val/images", 10) == ["fog"]
        assert causes("videos/park-1080p.mp4", 28) == ["unfamiliar"]


def statistics_of(rgb, entropy=None):
    entropy = np.zeros(THUMBNAIL, np.float32) if entropy is None else entropy
    return measure_thumbnails(np.ascontiguousarray(rgb[::2, ::2]), entropy)


CLEAR, FOGGY, BLACK = map(statistics_of, (FRAMES[0], fog(FRAMES[0]), 0 * FRAMES[0]))


def events_of(frames):
    alarm = ShiftAlarm(Baseline.of_statistics([CLEAR]))
    for index, statistics in enumerate(frames):
        alarm.update(Result(index, index / 25, None, THUMBNAIL, None, None, statistics=statistics))
    return alarm.events


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 30)), max_size=6))
def test_fog_that_comes_and_goes_is_one_event(stretches):
    patchy = [x for clear, foggy in stretches for x in [CLEAR] * clear + [FOGGY] * foggy]
    (event,) = events_of([CLEAR] * 5 + [FOGGY] * 10 + patchy + [CLEAR] * 50)
    assert (event.start_index, event.end_index, event.is_over) == (5, 14 + len(patchy), True)


def test_borders_and_glitches_are_silent_and_wide_doubt_and_confident_blackness_are_not():
    borders = np.zeros(THUMBNAIL, np.float32)
    borders[::6], borders[1::6], borders[:, ::9] = 1, 1, 1
    assert not events_of([statistics_of(FRAMES[0], borders)] * 50)
    assert not events_of(([CLEAR] * 10 + [BLACK] * 2) * 9)
    assert events_of([statistics_of(FRAMES[0], 0 * borders + 0.3)] * 50)[0].cause == "unfamiliar"
    assert [x.cause for x in events_of([BLACK] * 20 + [CLEAR] * 50 + [FOGGY] * 20)] == [
        "dark",
        "fog",
    ]


def test_gloom_adds_up_between_bright_frames_and_shade_does_not():
    dim, doubtful = FRAMES[0] // 3 * 2, np.full(THUMBNAIL, 0.2, np.float32)
    gloomy, shady = statistics_of(dim, doubtful), statistics_of(dim)
    assert [x.cause for x in events_of([gloomy, CLEAR, CLEAR] * 15)] == ["dark"]
    assert not events_of([shady] * 50)


def test_some_doubt_is_unfamiliar_only_with_a_picture_unlike_a_street():
    some = np.full(THUMBNAIL, 0.05, np.float32)
    leaves = np.random.default_rng(0).integers(0, 256, (128, 256, 1), np.uint8).repeat(3, 2)
    bars = np.uint8([[[255, 255, 0], [0, 255, 255], [255, 0, 255], [0, 0, 255]]])
    bars = np.tile(bars.repeat(16, 1), (128, 4, 1))
    assert not events_of([statistics_of(FRAMES[0], some)] * 30)
    for picture in (leaves, bars):
        assert [x.cause for x in events_of([statistics_of(picture, some)] * 30)] == ["unfamiliar"]
    assert not events_of([statistics_of(leaves)] * 30)


def test_the_report_opens_offline_and_names_stay_text(watchful, monkeypatch):
    monkeypatch.setattr("adventrt.runtime.results.report._MOST_POINTS", 50)
    name = with_fault('<b>"$top".mp4', fog)
    infer(name, model=watchful, out="out", save="report")
    with page_in_a_browser(Path("out/report.html").resolve().as_uri()) as page:
        assert page.inner_text("h1") == page.title() == str(name)
        assert page.locator("b, i, script").count() == 0 and "<i>red</i>" in page.inner_text(
            "#shares"
        )
        assert page.locator("#events td").all_inner_texts() == ["0:01.0", "0:02.4", "fog", "frame"]
        assert page.evaluate("document.querySelector('polyline').points.length") == 30
        assert set(page.evaluate("[...document.images].map(x => x.naturalWidth)")) == {640}
        assert page.evaluate("performance.getEntriesByType('resource').length") == 0
        assert 25 <= int(page.inner_text("figcaption").split()[1].strip(",")) < 60
