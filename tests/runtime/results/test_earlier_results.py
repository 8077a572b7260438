import json
import os
import shutil
import socket
from contextlib import closing, nullcontext
from pathlib import Path

import pytest
from cameras import Publisher, free_port
from making import ROOT
from PIL import Image
from reading import lines

from adventrt.runtime import AdventrtError, infer, mine
from adventrt.runtime.results.summary_file import Summary

RELEASED = ROOT / "tests/released/files"


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def correct(path):
    with Image.open(path) as image:
        image.putpixel((0, 0), (image.getpixel((0, 0)) + 1) % 3)
        image.save(path)


CHANGES = {
    "segments/000000/labels/000001.png": correct,
    "segments/000000/labels/000007.png": Path.touch,
    "segments/000000/entropy/notes.txt": Path.touch,
    "segments/000000/bag/recovered.mcap": Path.touch,
    "segments/000000/notes.txt": Path.touch,
    "segments/best": Path.mkdir,
    "report.html": Path.touch,
}


@pytest.mark.parametrize("name", CHANGES)
def test_overwrite_replaces_only_what_infer_wrote(name, bundle, clip):
    job = {"model": bundle, "save": "labels,entropy,bag", "segment": 9, "max_frames": 2}
    infer(clip, out="out", **job)
    CHANGES[name](Path("out", name))
    before = contents("out")
    with pytest.raises(AdventrtError, match=f"{name} was added or changed"):
        infer(clip, out="out", overwrite=True, **job)
    assert contents("out") == before


def test_a_copy_of_a_killed_run_is_replaced_with_its_scratch_files(bundle, clip):
    infer(clip, model=bundle, out="out", save="labels,entropy", max_frames=3)
    Path("out/frames.jsonl").write_text("".join(json.dumps(x) + "\n" for x in lines("out")[:2]))
    summary = Summary.read(Path("out"))
    summary.outcome.complete = False
    summary.save()
    os.utime("out/frames.jsonl", (1, 1))
    for name in (".adventrt-scratch-0.json", "labels/.0123abcd.png", "labels/.DS_Store"):
        Path("out", name).touch()
    infer(clip, model=bundle, out="out", save="none", overwrite=True)
    assert sorted(os.listdir("out")) == ["frames.jsonl", "summary.json"]


@pytest.mark.parametrize("is_corrected", [False, True])
def test_what_the_first_release_wrote_is_replaced_unless_it_was_corrected(
    is_corrected, bundle, clip
):
    shutil.copytree(RELEASED / "results/clip", "out")
    shutil.copytree(RELEASED / "mined", "mined")
    os.utime("out/frames.jsonl", (1, 1)), os.utime("mined/mined.json")
    if is_corrected:
        correct(Path("out/labels/000002.png")), correct(next(Path("mined/labels").iterdir()))
    infer(clip, model=bundle, out="new", save="none")
    refusal = pytest.raises(AdventrtError, match="never replaced")
    with refusal if is_corrected else nullcontext():
        infer(clip, model=bundle, out="out", save="none", overwrite=True)
    with refusal if is_corrected else nullcontext():
        mine("new", top=1, out="mined", overwrite=True)
    assert Path("out/labels").exists() == is_corrected
    assert len(os.listdir("mined/labels")) == (3 if is_corrected else 1)


@pytest.fixture
def camera():

    address = f"udp://127.0.0.1:{free_port(socket.SOCK_DGRAM)}"
    with closing(Publisher(address, "mpegts")):
        yield address


def test_a_live_source_s_segments_number_on_and_are_never_replaced(camera, clip):
    job = {"model": "starter", "out": "out", "segment": 1000, "max_frames": 2, "save": "report"}
    infer(camera, **job)
    Path("out/events.jsonl").write_text('{"cause": "fog"}\n')
    first = contents("out/segments")
    (source,) = infer(camera, **job, overwrite=True)["sources"]
    assert (source["first_segment"], source["frames"]) == (1, 2)
    assert Path("out/events.jsonl").read_text().startswith('{"cause": "fog"}\n')
    assert sorted(os.listdir("out/earlier-runs/000000")) == ["report.html", "summary.json"]
    for other, changed in ((clip, {}), (camera, {"segment": None})):
        with pytest.raises(AdventrtError, match="never replaced"):
            infer(other, **job | changed, overwrite=True)
    shutil.copyfile(os.devnull, "out/summary.json")
    infer(camera, **job)
    assert [len(lines(x)) for x in sorted(Path("out/segments").iterdir())] == [2, 2, 2]
    assert first.items() <= contents("out/segments").items()
