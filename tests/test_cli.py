import json
import subprocess
import sys
from pathlib import Path

import click
import pytest
from making import ROOT, cli, tiny_bundle

from adventrt.cpp_ops.device import has_driver


def report_of(*arguments):
    done = cli(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def test_train_export_and_infer_chain_with_no_further_arguments(clip):
    pytest.importorskip("tensorrt_rtx")
    trained, said = report_of("train", "--steps", 30)
    assert "generated street scenes" in said
    exported, said = report_of("export", "--trt")
    assert trained["run"] in said and exported["precision"] == "fp16"
    inferred, said = report_of("infer", clip)
    assert (inferred["model"], inferred["frames"]) == (exported["bundle"], 12)
    assert "device:" in said and "back end:" in said


def test_demo_stays_inside_its_folder():
    done = cli("demo", "--steps", 20)
    assert done.returncode == 0, done.stderr
    assert "mIoU" in done.stdout and "100 frames" in done.stdout
    assert [path.name for path in Path().glob("[!.]*")] == ["demo"]
    assert Path("demo/result/overlay.mp4").stat().st_size > 10_000


def test_commands_print_for_people(bundle, clip, streets):
    for arguments, expected in (
        (("infer", clip), "FPS"),
        (("bench", "--model", bundle, "--max-frames", 3), "p99"),
        (("eval", "--data", streets / "fog"), "mIoU"),
        (("export", bundle, "--precision", "fp16"), "Not checked: real frames"),
        (("doctor",), "ok  CPU inference"),
    ):
        done = cli(*arguments)
        assert done.returncode == 0 and expected in done.stdout, done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "infer missing.mp4",
        "infer empty.mp4",
        "infer text.mp4",
        "infer CLIP --model damaged",
        "infer CLIP --save pictures",
        "infer CLIP --out empty.mp4",
        "infer CLIP --out empty.mp4/inside",
        "infer CLIP --device tpu",
        pytest.param(
            "infer CLIP --device cuda", marks=pytest.mark.skipif(has_driver(), reason="GPU")
        ),
        "export damaged",
        "eval --data missing",
    ],
)
def test_bad_input_gets_one_line_and_a_failing_exit(arguments, clip):
    Path("empty.mp4").touch()
    Path("text.mp4").write_text("words")
    (tiny_bundle("damaged") / "model.onnx").write_text("damaged")
    done = cli(*(clip if word == "CLIP" else word for word in arguments.split()))
    said = [line for line in done.stderr.splitlines() if not line.startswith("Model:")]
    assert done.returncode == 1 and done.stdout == ""
    assert len(said) == 1 and said[0].startswith("Error: "), done.stderr
    assert not Path("outputs").exists()


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", ROOT / "cli.py", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "infer" in done.stdout and "click" in done.stderr and "numpy" not in done.stderr


def test_without_the_install_the_script_says_what_to_do():
    done = subprocess.run([sys.executable, "-S", ROOT / "cli.py"], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "make setup" in done.stderr


def parsed(name, line):
    from adventrt.cli import main

    return main.commands[name].make_context(name, line.split()).params


@pytest.mark.parametrize(
    "line", ["--source a b --target c d", "--source a --target=c d --steps 1 --source b"]
)
def test_sources_and_targets_add_up(line):
    found = parsed("train", line)
    assert (found["source"], found["target"]) == (("a", "b"), ("c", "d"))


@pytest.mark.parametrize("line", ["--source a --val b c", "--val a --val b", "a --source b"])
def test_a_value_that_would_be_lost_or_misplaced_is_refused(line):
    with pytest.raises(click.UsageError):
        parsed("train", line)


def test_repeated_kinds_to_save_add_up(bundle, clip):
    cli("infer", clip, "--model", bundle, "--save", "labels", "--save", "entropy", "--out", "out")
    assert Path("out/labels").is_dir() and Path("out/entropy").is_dir()


@pytest.mark.parametrize("words", ["infer --patience {}", "infer x --port={}", "doctor {}", "{}"])
def test_a_usage_error_shows_no_password(words):
    done = cli(*words.format("rtsp://admin:hunter2@127.0.0.1:1/front").split())
    assert done.returncode == 2 and "127.0.0.1" in done.stderr and "hunter2" not in done.stderr


def test_terminal_escapes_in_a_name_are_spelled_out():
    done = cli("infer", "\x1b]0;title\x07.mp4")
    assert "\\x1b]0;title" in done.stderr and "\x1b" not in done.stderr
