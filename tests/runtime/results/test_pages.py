"""Where the alarm shows: the overlay, the live view, the report and a batch's index."""

import tracemalloc
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from browsing import page_in_a_browser
from hypothesis import given
from hypothesis import strategies as st
from making import tiny_bundle, write_video
from reading import lines

from adventrt.runtime import Predictor, infer
from adventrt.runtime.baseline import Baseline
from adventrt.runtime.bundle import Bundle
from adventrt.runtime.frames import Result
from adventrt.runtime.monitor.alarm import MEANINGS
from adventrt.runtime.results.banner import draw_banner
from adventrt.runtime.results.encoding import Encoded
from adventrt.runtime.results.live_view import LiveView
from adventrt.runtime.results.report import Report

SCENE = np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8).repeat(4, 0).repeat(4, 1)
SCENE[..., 0] //= 4  # so that only a banner is red
BLACK = 0 * SCENE
MARKUP = '<b>"$rows" #1 & 100%?'
IS_RED = """image => {
    const context = new OffscreenCanvas(image.naturalWidth, 2).getContext("2d");
    context.drawImage(image, 0, 0);
    const [red, green] = context.getImageData(image.naturalWidth - 9, 1, 1, 1).data;
    return red > 150 && green < 70;
}"""


@pytest.fixture
def model():
    path = tiny_bundle("model")
    with Predictor(path, device="cpu") as predictor:
        results = predictor.stream(write_video("own.mp4", [SCENE] * 2))
        baseline = Baseline.of_statistics(result.statistics for result in results)
    replace(Bundle.open(path), baseline=baseline).save_manifest()
    return path


def with_blackouts(name, count):
    """Each lasts 0.6 s of every 2.6 s."""
    rounds = ([SCENE] + [BLACK] * 3 + [SCENE] * 9 for _ in range(count))
    return write_video(name, [frame for frames in rounds for frame in frames], rate=5)


def test_the_video_has_a_banner_on_just_the_frames_whose_lines_have_an_alarm(model):
    infer(with_blackouts("drive.mp4", 1), model=model, out="out")
    with av.open("out/overlay.mp4") as video:
        tops = [x.to_ndarray(format="rgb24")[1].astype(int) for x in video.decode(video=0)]
    bannered = [bool((abs(top - (190, 30, 30)) < 25).all(1).mean() > 0.9) for top in tops]
    assert bannered == ["alarm" in line for line in lines("out")]
    assert any(bannered) and not bannered[0] and not bannered[-1]


@given(st.integers(1, 40), st.integers(160, 1280), st.sampled_from(list(MEANINGS)))
def test_a_banner_fits_any_overlay_and_its_colour_covers_what_its_text_does(rows, columns, cause):
    planes = np.zeros((3 * rows, 2 * columns), np.uint8)
    draw_banner(planes, cause)
    luma, chroma = planes[: 2 * rows], planes[2 * rows :].reshape(2, rows, columns)
    assert ((luma[::2, ::2] > 0) == (chroma > 0)).all() and luma[0].all()
    assert rows < 8 or luma.max() > 200


def test_the_report_has_a_picture_of_each_event(model):
    infer(with_blackouts("drive.mp4", 3), model=model, out="out", save="report")
    raised = [x["index"] for x in lines("out") if "alarm" in x]
    raised = [index for index in raised if index - 1 not in raised]
    with page_in_a_browser(Path("out/report.html").resolve().as_uri()) as page:
        captions = page.locator("#pictures figcaption").all_inner_texts()
        assert [x.split(",")[0] for x in captions] == [f"Frame {index}" for index in raised]
        assert len(captions) == 3 and all(x.endswith(": dark") for x in captions)
        assert [x.evaluate(IS_RED) for x in page.locator("#pictures img").all()] == [True] * 3
    assert not list(Path("out").glob("tmp*"))


def test_the_pictures_of_events_are_not_kept_in_memory(model, monkeypatch):
    picture, save, held = bytes(1_000_000), Report.close, []

    def close(report):
        save(report)
        held.append(tracemalloc.get_traced_memory()[1])

    monkeypatch.setattr("adventrt.runtime.results.report._HARDEST", 0)
    monkeypatch.setattr("adventrt.runtime.results.report.as_jpeg", lambda overlay: picture)
    monkeypatch.setattr(Report, "close", close)
    drive = with_blackouts("drive.mp4", 12)
    tracemalloc.start()
    try:
        infer(drive, model=model, out="out", save="report", threads=1)
    finally:
        tracemalloc.stop()
    assert Path("out/report.html").stat().st_size > 16e6 and held[0] < 10e6


def test_cameras_form_a_grid_in_their_order_and_an_alarm_shows_on_its_own():
    with closing(LiveView([f"{MARKUP} {number}" for number in range(4)], 0)) as view:

        def show(number, **alarm):
            planes = np.full((270, 640), 128, np.uint8)
            if alarm:
                draw_banner(planes, alarm["alarm"])
            line = {"index": len(alarm), "mean_entropy": 0.1, **alarm}
            view.show(number, Encoded(Result(0, 0, None, (0, 0), None, None, planes), line, {}))

        show(3)
        with page_in_a_browser(view.address) as page:
            page.wait_for_selector("figcaption:has-text('frame 0')")
            show(0), show(1), show(2, alarm="fog")
            page.wait_for_function("document.querySelectorAll('img[src]').length == 4")
            figures = [page.locator("figure", has_text=f"{MARKUP} {n} |") for n in range(4)]
            a, b, c, d = (figure.bounding_box() for figure in figures)
            assert a["y"] == b["y"] < c["y"] == d["y"] and a["x"] == c["x"] < b["x"] == d["x"]
            assert [x.locator("img").evaluate(IS_RED) for x in figures] == [0, 0, 1, 0]
            assert "alarm: fog" in page.inner_text(".alarm") and not page.locator("b").count()
            show(2)
            page.wait_for_selector(".alarm", state="detached")
            page.set_viewport_size({"width": 400, "height": 800})
            assert len({figure.bounding_box()["x"] for figure in figures}) == 1


def test_the_index_lists_failures_and_events_first_and_links_each_report(model):
    odd, quiet = with_blackouts(f"{MARKUP}.mp4", 1), write_video("a.mp4", [SCENE] * 3)
    Path("<i>broken.mp4").write_text("no video")
    infer(quiet, write_video("b.mp4", [SCENE] * 2), model=model, out="out", save="report")
    report = infer(quiet, odd, "<i>broken.mp4", model=model, out="out", save="report")
    Path("out").rename("moved")
    assert report["index"] == "out/index.html"
    with page_in_a_browser(Path("moved/index.html").resolve().as_uri()) as page:
        assert page.title() == "Sources: 1 failed, 1 with events, 2 finished with no event"
        rows = [row.locator("td").all_inner_texts() for row in page.locator("tbody tr").all()]
        assert [row[0] for row in rows] == ["<i>broken.mp4", str(odd), "a.mp4", "b.mp4"]
        assert rows[0][1].startswith("Failed: ") and "<i>broken.mp4" in rows[0][1]
        assert [row[2:4] for row in rows] == [["0", ""], ["13", "1 (dark)"], ["3", "0"], ["2", "0"]]
        assert not page.locator("b, i, script").count() and not rows[0][4]
        page.locator(".events a", has_text="report").click()
        assert page.inner_text("h1") == str(odd)


def test_an_index_of_the_users_own_is_kept_and_a_lone_source_has_none(model, caplog):
    clips = [write_video(name, [SCENE]) for name in ("a.mp4", "b.mp4")]
    Path("out").mkdir()
    Path("out/index.html").write_text("mine")
    assert "index" not in infer(*clips, model=model, out="out", save="none", overwrite=True)
    assert Path("out/index.html").read_text() == "mine" and "No index page" in caplog.text
    assert "index" not in infer(clips[0], model=model, out="alone", save="none")


def test_a_full_disk_costs_the_index_and_not_the_runs_report(model, monkeypatch, caplog):
    def full(path):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("adventrt.runtime.results.index_page.atomic", full)
    clips = [write_video(name, [SCENE]) for name in ("a.mp4", "b.mp4")]
    report = infer(*clips, model=model, out="out", save="none")
    assert report["frames"] == 2 and "index" not in report and "No space left" in caplog.text
