import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from making import cli, write_video
from PIL import Image

from adventrt.runtime import AdventrtError, Predictor, infer, mine
from adventrt.runtime.files import claimed
from adventrt.runtime.frames import Size
from adventrt.runtime.media.sources import open_source
from adventrt.runtime.results.mined_set import TrainingFolder
from adventrt.train.data import open_masks
from adventrt.train.data.streets import draw_street


def test_mine_writes_different_frames_as_a_set_that_train_reads(bundle):
    streets = [draw_street(Size(192, 96), seed, fog=False)[0] for seed in range(6)]
    hard = [(128 + (streets[n] - 128.0) / 4).astype(np.uint8) for n in (2, 4)]
    frames = [streets[0], 0 * streets[0], hard[0], hard[0], streets[3], hard[1], streets[5]]
    write_video("one.mp4", frames, rate=1)
    Path("stills").mkdir()
    for index, rgb in enumerate([hard[0], streets[1]]):
        Image.fromarray(rgb).save(f"stills/{index}.png")
    infer("one.mp4", "stills", model=bundle, out="out", save="none", segment=3)
    listed = mine("out", top=2)["frames"]
    assert len(listed) == 2
    data = open_masks("mined")
    with Predictor(bundle) as predictor:
        for index, entry in enumerate(listed):
            rgb, draft = data.read(index)
            np.testing.assert_array_equal(
                rgb, list(open_source(entry["source"]).frames())[entry["index"]].image
            )
            np.testing.assert_array_equal(draft, predictor.predict(rgb).labels)
    assert cli("mine", "out", "--top", 50, "--out", "all").returncode == 0
    every = open_masks("all")
    assert len(every) == 6 and all(every.read_image(index).any() for index in range(6))
    with pytest.raises(AdventrtError, match="--overwrite"):
        mine("out", out="mined")


def test_mine_refuses_what_it_cannot_read_again(bundle, drives):
    with pytest.raises(AdventrtError, match="holds no results"):
        mine(drives)
    infer(drives / "a.mp4", model=bundle, out="out")
    os.utime(drives / "a.mp4", (1, 1))
    with pytest.raises(AdventrtError, match="none of these"):
        mine("out")


@pytest.fixture
def mined(bundle, clip):
    infer(clip, model=bundle, out="out", save="none", max_frames=1)
    return Path(mine("out")["out"])


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def correct(folder):
    path = next(folder.glob("labels/*.png"))
    with Image.open(path) as image:
        image.putpixel((0, 0), (image.getpixel((0, 0)) + 1) % 3)
        image.save(path)
    os.utime(path, (1, 1))


CHANGES = {
    "a corrected draft": correct,
    "an added frame": lambda folder: Image.new("RGB", (9, 9)).save(folder / "images/mine.png"),
    "a blurred frame": lambda folder: Image.new("RGB", (9, 9)).save(next(folder.glob("images/*"))),
    "a renamed class": lambda folder: (folder / "classes.txt").write_text("red\ngreen\nsky\n"),
}


@pytest.mark.parametrize("has_hashes", [True, False])
@pytest.mark.parametrize("change", CHANGES)
def test_overwrite_replaces_only_what_mine_wrote(change, has_hashes, mined):
    (mined / "images/.DS_Store").touch(), (mined / "notes.txt").touch()
    for is_changed in (False, True):
        if not has_hashes:
            record = json.loads((mined / "mined.json").read_text())
            del record["sha256"]
            (mined / "mined.json").write_text(json.dumps(record))
        if not is_changed:
            mine("out", out=mined, overwrite=True)
    for path in contents(mined):
        os.utime(path, (1000, 1000))
    CHANGES[change](mined)
    before = contents(mined)
    with pytest.raises(AdventrtError, match="never replaced"):
        mine("out", out=mined, overwrite=True)
    assert contents(mined) == before and mined / "notes.txt" in before


def test_another_format_replaces_the_first_whole(mined):
    mine("out", out=mined, format="CVAT", overwrite=True)
    assert sorted(os.listdir(mined)) == ["cvat-labels.json", "cvat.zip", "mined.json"]
    with claimed(mined), pytest.raises(AdventrtError, match="another run"):
        mine("out", out=mined, overwrite=True)


def test_sigterm_leaves_the_earlier_set_and_no_scratch(mined, monkeypatch):
    before = contents(".")
    monkeypatch.setattr(TrainingFolder, "close", lambda _: signal.raise_signal(signal.SIGTERM))
    for out in (mined, None):
        with pytest.raises(KeyboardInterrupt):
            mine("out", out=out, overwrite=True)
    assert contents(".") == before and sorted(os.listdir()) == ["mined", "out"]


def test_each_source_s_drafts_are_unlabelled_where_its_camera_is_masked(bundle):
    for seed, name in enumerate(("front", "rear")):
        write_video(f"{name}.mp4", [draw_street(Size(192, 96), seed, fog=False)[0]])
    Path("front.toml").write_text("crop = [0, 0, 192, 64]")
    infer("front.mp4", "rear.mp4", model=bundle, camera="front=front.toml", out="out", save="none")
    drafts = {
        Path(x["source"]).stem: np.asarray(Image.open(f"mined/labels/{x['name']}")) == 255
        for x in mine("out")["frames"]
    }
    assert drafts["front"][64:].all() and not (drafts["front"][:64].any() or drafts["rear"].any())
    Path("front.toml").write_text("crop = [0, 0, 192, 80]")
    assert mine("out")["drives"] == 1


@pytest.mark.parametrize("name", ["frames.jsonl", "summary.json"])
@pytest.mark.parametrize(
    "text",
    ["[" * 200_000, "[]", '{"format": 1e999}', '{"format": 1, "detail": 9, "source": 3}'],
    ids=["deep", "list", "infinite", "partial"],
)
def test_damaged_results_are_named(name, text, mined):
    shutil.copytree("out", "bad")
    Path("bad", name).write_text(text + "\n")
    with pytest.raises(AdventrtError, match=f"{name} is .*damaged"):
        mine("bad")
