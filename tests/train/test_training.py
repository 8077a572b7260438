import json
import logging
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from making import cli
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from adventrt.runtime import AdventrtError
from adventrt.train import evaluate, train
from adventrt.train.data.batches import Batches
from adventrt.train.guide.encoder import Encoder
from adventrt.train.trainer import Trainer

QUICK = {"size": "128x64", "steps": 4, "batch": 2, "pretrained": False, "device": "cpu"}


def test_training_learns_and_eval_takes_runs_and_ensembles(run, streets):
    report = evaluate(run, data=streets / "clear", plot="plots/scores.svg")
    assert "sidewalk" in Path("plots/scores.svg").read_text()
    assert report["iou"]["road"] > 0.7 and report["iou"]["sky"] > 0.6
    assert evaluate(run, run, data=streets / "clear") == report
    with pytest.raises(AdventrtError, match="must agree"):
        evaluate(run, "starter", data=streets / "clear")


@pytest.mark.parametrize("method", ["source", "minent", "advent", "mix+mic", "style+guide"])
def test_four_steps_equal_two_and_a_resume_that_reads_no_earlier_batch(
    method, streets, tiny_guide, monkeypatch
):
    settings = QUICK | {"source": streets / "clear", "target": streets / "fog", "method": method}
    settings |= tiny_guide
    train(out="whole", **settings)
    read, original = [], Batches.__getitem__

    def spy(self, step):
        read.append(step)
        if step == 1:
            os.kill(os.getpid(), signal.SIGTERM)
        return original(self, step)

    monkeypatch.setattr(Batches, "__getitem__", spy)
    with pytest.raises(KeyboardInterrupt):
        train(out="halves", **settings)
    with pytest.raises(AdventrtError, match="--resume"):
        evaluate("halves", data=streets / "fog")
    monkeypatch.delattr(Encoder, "_loaded")  # its labels were kept
    train(resume="halves", device="cpu")
    assert read == [0, 1, 2, 3]
    whole, halves = (load_file(f"{name}/model.safetensors") for name in ("whole", "halves"))
    assert all(torch.equal(whole[key], halves[key]) for key in whole)


def test_a_crash_resumes_from_the_last_save_without_repeating_metrics(streets, monkeypatch):
    original = Trainer.train_step
    with monkeypatch.context() as patch:
        patch.setattr("adventrt.train.loop._LOG_EVERY", 1)
        patch.setattr(Trainer, "train_step", lambda s, b: original(s, b) if s.step < 3 else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(source=streets / "clear", out="run", save_every=2, **QUICK)
    train(resume="run")
    lines = Path("run/metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == [1, 2, 4]


def test_the_target_is_folders_and_videos_whose_labels_are_never_opened(streets, clip):
    shutil.copytree(streets / "fog", "fog")
    for label in Path("fog/labels").iterdir():
        label.write_text("opening this would fail")
    report = train(
        source=streets / "clear",
        target=["fog", clip],
        val=streets / "fog",
        method="advent",
        **QUICK,
    )
    assert report["run"] == "runs/mobilenetv3-advent" and 0 <= report["val"]["miou"] <= 1
    metrics = json.loads(Path(report["run"], "metrics.jsonl").read_text())
    assert 0 <= metrics["discriminator_accuracy"] <= 1
    assert sum(v for k, v in metrics.items() if k.startswith("target_share/")) == pytest.approx(
        1, abs=0.01
    )
    board = EventAccumulator(str(Path(report["run"], "tensorboard"))).Reload().Tags()
    assert "source_loss" in board["scalars"] and len(board["images"]) == 1


def test_init_starts_from_the_earlier_weights_and_leaves_them(run, streets):
    train(source=streets / "clear", init=run, out="next", lr=0.0, **QUICK)
    key = "decoder.classifier.weight"
    assert torch.equal(*(load_file(Path(p, "model.safetensors"))[key] for p in (run, "next")))
    with pytest.raises(AdventrtError, match="--overwrite"):
        train(source=streets / "clear", out="next", **QUICK)
    with pytest.raises(AdventrtError, match="inside"):
        train(source=streets / "clear", init="next", out="next", overwrite=True, **QUICK)


def test_a_teacher_is_distilled_on_footage_and_loader_workers_change_nothing(run, streets, clip):
    for workers in (0, 1):
        data = {"source": streets / "clear", "target": clip, "teacher": run}
        train(**data, out=f"{workers}", workers=workers, **QUICK)
    assert "distillation_loss" in Path("0/metrics.jsonl").read_text()
    assert Path("0/model.safetensors").read_bytes() == Path("1/model.safetensors").read_bytes()


def test_a_torn_image_in_a_loader_worker_ends_the_run_with_one_line(streets):
    Path("torn.jpg").write_bytes((streets / "fog/images/0000.jpg").read_bytes()[:1500])
    Path("r.toml").write_text("pretrained = false\nworkers = 1\nbatch = 2")
    data = "--source", streets / "clear", "--target", "torn.jpg"
    done = cli("train", *data, "--recipe", "r.toml", "--size", "64x64", "--steps", 3, timeout=120)
    assert (
        done.returncode == 1 and "torn.jpg is not" in done.stderr and "Traceback" not in done.stderr
    )


def test_a_dashcam_s_folder_gives_its_videos_and_not_their_thumbnails(clip, streets, caplog):
    Path("card").mkdir()
    shutil.copy(clip, "card/a.mp4")
    shutil.copy(streets / "fog/images/0000.jpg", "card/a.jpg")
    caplog.set_level(logging.INFO, "adventrt")
    train(source=[streets / "clear", streets / "fog"], target="card", target_fps=25, **QUICK)
    assert "32 labelled frames, 12 target frames" in caplog.text


def test_requests_that_cannot_be_met_are_refused(streets):
    source = {"source": streets / "clear"}
    for settings, message in (
        (source | {"method": "minent"}, "add --target"),
        ({"target": streets / "fog"}, "add --source"),
        (source | {"method": "distill"}, "add --teacher"),
        (source | {"target": "rtsp://cam:word@127.0.0.1:9/a"}, r"//\*\*\*@127.* is a live source"),
        (source | {"arch": "alexnet"}, "unknown --arch"),
        (source | {"device": "cuda:99"}, "cuda:99"),
        (source | {"lr": 1e9, "optimizer": "sgd", "warmup": 0, "steps": 30}, "the loss became"),
    ):
        with pytest.raises(AdventrtError, match=message):
            train(**QUICK | settings)
