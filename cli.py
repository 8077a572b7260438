"""The `adventrt` command. Each command imports its layer when it runs, so `--help` is instant."""

import functools
import json
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

if find_spec("adventrt") is None:
    sys.exit("adventrt is not installed here: run `make setup`, then `source .venv/bin/activate`")

import click

Report = dict[str, Any]
EXTRAS = {
    **dict.fromkeys(("onnx", "onnx_ir", "sympy"), "export"),
    **dict.fromkeys(
        (
            "torch",
            "timm",
            "safetensors",
            "tensorboard",
            "matplotlib",
            "tomli",
            "onnxscript",
            "pycocotools",
            "yaml",
        ),
        "train",
    ),
    "rosbags": "ros",
    "ray": "ray",
}
INTERRUPTED = 130

device_option = click.option("--device", help="auto (the default), cpu, cuda or cuda:N.")
backend_option = click.option(
    "--backend",
    type=click.Choice(["auto", "tensorrt", "onnxruntime", "torch"], case_sensitive=False),
    help="What runs the network. The default, auto, takes the first that works.",
)
model_option = click.option(
    "--model",
    metavar="BUNDLE",
    help="A bundle, or `starter`. Default: the newest segmenter under bundles/, else `starter`.",
)
detector_option = click.option(
    "--detector", metavar="BUNDLE", help="A detector to run beside the segmenter."
)
threads_option = click.option(
    "--threads", type=click.IntRange(1), help="CPU threads. Default: every core."
)
size_option = click.option("--size", metavar="WxH", help="The network's input size.")
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace earlier results.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="adventrt")
def main() -> None:
    """Adapt segmenters and detectors without labels, and run them on video with entropy."""


def _fail(message: object) -> None:
    from adventrt.runtime.addresses import without_secrets

    options = click.get_current_context().params.values()
    given = [x for value in options for x in (value if isinstance(value, tuple) else [value])]
    raise click.ClickException(" ".join(without_secrets(str(message), given).splitlines()))


def command(name: str) -> Callable[[Callable[..., Report]], click.Command]:
    """Register a function that returns a report. It is given only the options that were set."""

    def register(function: Callable[..., Report]) -> click.Command:
        @functools.wraps(function)
        def run(as_json: bool, **options: Any) -> None:
            from adventrt.cpp_ops.device import DeviceError
            from adventrt.runtime.console import show_messages
            from adventrt.runtime.errors import AdventrtError
            from adventrt.runtime.summaries import SUMMARIES

            show_messages()
            try:
                report = function(**{k: v for k, v in options.items() if v not in (None, ())})
            except (AdventrtError, DeviceError) as error:
                _fail(error)
            except OSError as error:
                _fail(f"{error.filename}: {error.strerror}" if error.filename else error)
            except ModuleNotFoundError as error:
                extra = EXTRAS.get(str(error.name).partition(".")[0])
                if not extra:
                    raise
                _fail(f"this needs {error.name}; install adventrt with its [{extra}] extra")
            except KeyboardInterrupt:
                sys.exit(INTERRUPTED)
            if report:  # under torchrun, only the first rank has one
                text = json.dumps(report) if as_json else SUMMARIES[name](report)
                click.echo(text, err=bool(options.get("jsonl")))
            if report.get("failed"):
                sys.exit(1)
            if report.get("interrupted"):
                sys.stdout = sys.stderr  # its reader may have left, and a last flush would complain
                sys.exit(INTERRUPTED)

        json_option = click.option("--json", "as_json", is_flag=True, help="Report as JSON.")
        return json_option(main.command(name)(run))

    return register


@command("train")
@click.option("--source", metavar="DATA", help="Labelled frames: your own, or a public set.")
@click.option("--target", metavar="PATH...", multiple=True, help="Unlabelled folders or videos.")
@click.argument("more_targets", nargs=-1, metavar="")
@click.option("--val", metavar="DATA", help="Labelled frames to score the final model on.")
@click.option("--task", help="segment (the default) or detect.")
@click.option(
    "--method",
    help="source; or any of minent, er, cp, advent, pseudo, style, guide, teach, mix, mic, "
    "distill, joined with +. Default: style+guide, and style for a detector.",
)
@click.option(
    "--arch",
    help="mobilenetv3 (the default), resnet18, deeplabv2-resnet101, deeplabv2-vgg16, "
    "ssd300-vgg16, timm/NAME.",
)
@click.option(
    "--weights", metavar="FILE", help="The encoder's first weights, in place of the hub's."
)
@click.option("--teacher", metavar="MODEL", help="A run or a published .pth to distil.")
@click.option("--recipe", metavar="NAME_OR_FILE", help="Settings in TOML; flags override them.")
@click.option("--init", metavar="MODEL", help="Start from a run's or a published .pth's weights.")
@size_option
@click.option("--steps", type=int, help="Training steps.")
@click.option("--seed", type=int, help="Fixes the weights' start and the order of the data.")
@device_option
@click.option("--out", metavar="RUN", help="Default: a new folder under runs/.")
@click.option("--resume", metavar="RUN", help="Go on with a run that was stopped.")
@overwrite_option
def train_command(more_targets: tuple[str, ...] = (), **options: Any) -> Report:
    """Train a segmenter or a detector, and adapt it to unlabelled footage.

    With no --source, it adapts on generated street scenes, from clear weather to fog.
    """
    if more_targets:
        if "target" not in options:
            raise click.UsageError(
                f"unexpected {more_targets[0]!r}; put --source or --target first"
            )
        options["target"] += more_targets
    from adventrt.train import train

    return train(**options)


@command("eval")
@click.argument("models", nargs=-1, metavar="[MODEL]...")
@click.option("--data", required=True, help="Labelled frames: your own, or a public set.")
@click.option("--only", metavar="GLOB", help="Score only the images whose names match.")
@click.option("--plot", metavar="FILE", help="Draw the scores into a .png, .svg or .pdf.")
@overwrite_option
@size_option
@device_option
def eval_command(models: tuple[str, ...] = (), **options: Any) -> Report:
    """Score a model on labelled frames.

    A MODEL is a run, a published .pth, a bundle or `starter` (the default). Several are an
    ensemble.
    """
    from adventrt.train import evaluate

    return evaluate(*models, **options)


@command("export")
@click.argument("models", nargs=-1, metavar="[MODEL]...")
@click.option("--out", metavar="BUNDLE", help="Default: a new folder under bundles/.")
@click.option("--trt", is_flag=True, help="Lay the graph out for TensorRT and build an engine.")
@click.option("--torch", is_flag=True, help="Add model.pt2, for the torch back end.")
@click.option(
    "--precision",
    type=click.Choice(["fp32", "fp16", "int8"], case_sensitive=False),
    help="Default: fp32, and fp16 with --trt.",
)
@size_option
@click.option("--frames", metavar="VIDEO_OR_DIR", help="Your footage, to calibrate and check on.")
@click.option(
    "--labelled", metavar="DATA", help="Labelled frames, to fit the entropy's meaning on."
)
@click.option("--only", metavar="GLOB", help="Take only the labelled images whose names match.")
@click.option("--error-rate", type=float, help="Among pixels that are not unknown. Default: 0.05.")
@click.option("--notice", help="A line to show whenever the model is used, such as its terms.")
@device_option
@overwrite_option
def export_command(models: tuple[str, ...] = (), **options: Any) -> Report:
    """Turn a model into a checked bundle for `infer`.

    A MODEL is a run, a published .pth, a bundle or `starter`. Several are an ensemble. Default:
    the newest run under runs/, else the starter model.
    """
    from adventrt.export import export

    return export(*models, **options)


@command("infer")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@model_option
@detector_option
@click.option("--min-score", type=float, help="The lowest score of a box. Default: 0.3.")
@click.option("--unknown", is_flag=True, help="Label pixels above the calibrated entropy as 255.")
@click.option("--out", metavar="DIR", help="Default: a new folder under outputs/.")
@click.option(
    "--save",
    metavar="KINDS",
    help="Any of video (the default), labels, entropy, bag and report, with commas; or none.",
)
@click.option("--max-frames", type=click.IntRange(1), help="Stop each source after this many.")
@click.option("--segment", type=float, metavar="SECONDS", help="Cut the output into segments.")
@click.option(
    "--patience",
    type=float,
    metavar="SECONDS",
    help="Give up on a live source that is silent this long. Default: 10 at first, then never.",
)
@click.option("--jsonl", is_flag=True, help="Also print each frame's line on standard output.")
@click.option("--show", is_flag=True, help="Serve a live view on 127.0.0.1.")
@click.option("--port", type=int, help="The live view's port. Default: 8420.")
@click.option("--software-codecs", is_flag=True, help="Use no hardware decoder or encoder.")
@click.option("--ray", metavar="ADDRESS", help="Spread the sources over a Ray cluster.")
@device_option
@backend_option
@threads_option
@overwrite_option
def infer_command(sources: tuple[str, ...], jsonl: bool, **options: Any) -> Report:
    """Find labels, entropy and boxes in videos, images, folders of images or live sources.

    A live SOURCE is a V4L2 device, or an rtsp://, udp://, tcp:// or srt:// address.
    """
    from adventrt.runtime import infer

    return infer(*sources, jsonl=sys.stdout if jsonl else None, **options)


@command("mine")
@click.argument("results", nargs=-1, required=True, metavar="INFER_OUT...")
@click.option("--top", type=click.IntRange(1), help="How many frames. Default: 100.")
@click.option("--out", metavar="DIR", help="Default: a new folder, mined/.")
@device_option
@overwrite_option
def mine_command(results: tuple[str, ...], **options: Any) -> Report:
    """Collect the hardest frames of `infer`'s results, with draft masks, to label."""
    from adventrt.runtime import mine

    return mine(*results, **options)


@command("bench")
@click.argument("source", required=False)
@model_option
@detector_option
@click.option("--max-frames", type=click.IntRange(1), help="Default: 100.")
@device_option
@backend_option
@threads_option
def bench_command(**options: Any) -> Report:
    """Measure FPS, and latency by stage, on SOURCE or on generated frames."""
    from adventrt.runtime.bench import bench

    return bench(**options)


@command("doctor")
def doctor_command() -> Report:
    """Say what works on this machine, and how to fix what does not."""
    from adventrt.runtime.doctor import doctor

    return doctor()


@command("demo")
@click.option("--out", metavar="DIR", help="Default: a new folder, demo/.")
@click.option("--steps", type=click.IntRange(1), help="Training steps.")
@device_option
def demo_command(**options: Any) -> Report:
    """Train, export and infer on generated street scenes."""
    from adventrt.export.demo import demo

    return demo(**options)


if __name__ == "__main__":
    main()
