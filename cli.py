"""The `adventrt` command. Each command imports its layer when it runs, so `--help` is instant."""

import functools
import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import islice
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
            "onnxscript",
            "pycocotools",
            "yaml",
        ),
        "train",
    ),
    **dict.fromkeys(("rosbags", "mcap", "zstandard", "ruamel"), "ros"),
    "ray": "ray",
    "openvino": "openvino",
}
INTERRUPTED = 130


def _only_one(context: click.Context, parameter: click.Parameter, values: tuple[Any, ...]) -> Any:
    if len(set(values)) > 1:
        raise click.UsageError(f"{parameter.opts[0]} takes one value, and was given {len(values)}")
    return values[0] if values else None


def option(*names: str, **settings: Any) -> Callable[[Any], Any]:
    """click's own option would keep the last of repeated values without a word."""
    if not (settings.get("multiple") or settings.get("is_flag")):
        settings |= {"multiple": True, "callback": _only_one}
    return click.option(*names, **settings)


device_option = option("--device", help="auto (the default), cpu, cuda or cuda:N.")
backend_option = option(
    "--backend",
    type=click.Choice(
        ["auto", "tensorrt", "onnxruntime", "openvino", "torch"], case_sensitive=False
    ),
    help="What runs the network. The default, auto, takes the bundle's choice, else the first "
    "that works.",
)
model_option = option(
    "--model",
    metavar="BUNDLE",
    help="A bundle, or `starter`. Default: the newest segmenter under bundles/, else `starter`.",
)
detector_option = option(
    "--detector", metavar="BUNDLE", help="A detector to run beside the segmenter."
)
threads_option = option(
    "--threads", type=click.IntRange(1), help="CPU threads. Default: every core."
)
size_option = option("--size", metavar="WxH", help="The network's input size.")
overwrite_option = option("--overwrite", is_flag=True, help="Replace earlier results.")


cameras_option = option(
    "--camera",
    metavar="[SOURCE=]FILE",
    multiple=True,
    help="A camera's mask and crop, in TOML. Repeat it for several sources or topics.",
)
camera_option = option("--camera", metavar="FILE", help="The camera's mask and crop, in TOML.")
topic_option = option(
    "--topic", multiple=True, help="A ROS bag's image topic to read. Default: every one."
)
only_option = option(
    "--only", metavar="GLOB", help="Take only the labelled images whose names match."
)
data_option = option("--data", required=True, help="Labelled frames: your own, or a public set.")


def _one_safe_line(message: object, words: list[str]) -> str:
    """Without terminal escapes, or any password from the command line's `words`."""
    from adventrt.runtime.console import printable
    from adventrt.runtime.media.addresses import without_secrets

    typed = [re.sub(r"^--[\w-]+=", "", word) for word in words]
    quoted = [repr(word)[1:-1] for word in typed]
    return printable(" ".join(without_secrets(str(message), typed + quoted).splitlines()))


@contextmanager
def _safe_errors(words: list[str]) -> Iterator[None]:
    try:
        yield
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        raise click.UsageError(_one_safe_line(error.format_message(), words), error.ctx) from None
    except click.ClickException as error:
        raise click.ClickException(_one_safe_line(error.message, words)) from None


class _Commands(click.Group):
    """Every error passes through here, whether it is click's own or a command's."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["words"] = list(args)
        with _safe_errors(ctx.meta["words"]):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _safe_errors(ctx.meta["words"]):
            return super().invoke(ctx)


class _TakesLists(click.Command):
    """A bare word goes to a --source or --target just before it, so a shell's glob works there."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [x for x in self.params if isinstance(x, click.Option)]
        with_value = {name for x in options if not x.is_flag for name in x.opts}
        spelled_out: list[str] = []
        owner, words = None, iter(args)
        for word in words:
            if word.startswith("-"):
                name = word.partition("=")[0]
                owner = name if name in ("--source", "--target") else None
            if word in with_value:
                spelled_out += [word, *islice(words, 1)]
            elif word.startswith("-"):
                spelled_out.append(word)
            elif owner:
                spelled_out += [owner, word]
            else:
                raise click.UsageError(
                    f"unexpected {word!r}; only --source and --target take several", ctx
                )
        return super().parse_args(ctx, spelled_out)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="adventrt")
def main() -> None:
    """Adapt segmenters and detectors without labels, and run them on video with entropy."""


@contextmanager
def _errors_as_messages() -> Iterator[None]:
    from adventrt.cpp_ops.device import DeviceError
    from adventrt.runtime.errors import AdventrtError
    from adventrt.runtime.interrupts import terminate_as_interrupt

    try:
        with terminate_as_interrupt():
            yield
    except (AdventrtError, DeviceError) as error:
        raise click.ClickException(str(error)) from error
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        raise click.ClickException(cause) from error
    except ModuleNotFoundError as error:
        if not (extra := EXTRAS.get(str(error.name).partition(".")[0])):
            raise
        raise click.ClickException(
            f"this needs {error.name}; install adventrt with its [{extra}] extra"
        ) from error
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def _is_set(value: object) -> bool:
    return value is not None and value is not False and value != ()


def command(
    name: str, *examples: str, kind: type[click.Command] = click.Command
) -> Callable[[Callable[..., Report]], click.Command]:
    """Register a function that returns a report. It is given only the options that were set."""
    lines = (f"  adventrt {name} {example}".rstrip() for example in examples)
    epilog = "\n".join(["\b", "Examples:", *lines])  # click rewraps a paragraph that lacks the \b

    def register(function: Callable[..., Report]) -> click.Command:
        @functools.wraps(function)
        def run(as_json: bool, **options: Any) -> None:
            from adventrt.runtime.commands.report_text import SUMMARIES
            from adventrt.runtime.console import printable, show_messages

            show_messages()
            with _errors_as_messages():
                report = function(**{k: v for k, v in options.items() if _is_set(v)})
            if report:  # under torchrun, only the first rank has one
                text = json.dumps(report) if as_json else printable(SUMMARIES[name](report))
                click.echo(text, err=bool(options.get("jsonl")))
            if report.get("failed"):
                sys.exit(1)
            if report.get("interrupted"):
                sys.stdout = sys.stderr  # its reader may have left, and a last flush would complain
                sys.exit(INTERRUPTED)

        json_option = option("--json", "as_json", is_flag=True, help="Report as JSON.")
        registered: click.Command = json_option(main.command(name, cls=kind, epilog=epilog)(run))
        return registered

    return register


@command(
    "train",
    "--source labelled/ --target fog.mp4 --val labelled-fog/",
    "--init starter --target fog.mp4",
    "--task detect --source boxes/ --target fog.mp4",
    "--resume runs/mine",
    kind=_TakesLists,
)
@option(
    "--source",
    metavar="DATA...",
    multiple=True,
    help="Labelled frames: your own, or public sets. Several are matched by class name.",
)
@option("--target", metavar="PATH...", multiple=True, help="Unlabelled folders, videos or bags.")
@topic_option
@cameras_option
@option("--val", metavar="DATA", help="Labelled frames to score the final model on.")
@option("--task", help="segment (the default) or detect.")
@option(
    "--method",
    help="source; or any of minent, er, cp, advent, pseudo, style, guide, teach, mix, mic, "
    "distill, joined with +. Default: style+guide; guide+minent with no --source; style for a "
    "detector.",
)
@option(
    "--arch",
    help="mobilenetv3 (the default), resnet18, deeplabv2-resnet101, deeplabv2-vgg16, "
    "ssd300-vgg16, timm/NAME.",
)
@option("--weights", metavar="FILE", help="The encoder's first weights, in place of the hub's.")
@option("--teacher", metavar="MODEL", help="A run, a published .pth or a bundle to distil.")
@option("--recipe", metavar="NAME_OR_FILE", help="Settings in TOML; flags override them.")
@option("--init", metavar="MODEL", help="Start from a run, a .pth, a bundle or `starter`.")
@size_option
@option("--steps", type=int, help="Training steps.")
@option("--seed", type=int, help="Fixes the weights' start and the order of the data.")
@device_option
@option("--out", metavar="RUN", help="Default: a new folder under runs/.")
@option("--resume", metavar="RUN", help="Go on with a run that was stopped.")
@overwrite_option
def train_command(**options: Any) -> Report:
    """Train a segmenter or a detector, and adapt it to unlabelled footage.

    With --init and --target alone, it adapts that model with no labels at all. With no data, it
    adapts on generated street scenes, from clear weather to fog.
    """
    from adventrt.train import train
    from adventrt.train.process import keep_freed_memory

    keep_freed_memory(options.get("device", "auto"))
    return train(**options)


@command("eval", "runs/mine --data val/ --plot scores.png", "starter --data val/ --only 'night*'")
@click.argument("models", nargs=-1, metavar="[MODEL]...")
@data_option
@only_option
@camera_option
@option("--plot", metavar="FILE", help="Draw the scores into a .png, .svg or .pdf.")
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


@command(
    "compare",
    "bundles/released runs/mine --data val/",
    "bundles/released runs/mine --data val/ --frames drive.mp4",
)
@click.argument("old")
@click.argument("new")
@data_option
@only_option
@option("--frames", metavar="FOOTAGE", help="Unlabelled footage, to find where they disagree.")
@topic_option
@camera_option
@option("--out", metavar="DIR", help="For the pictures. Default: a new folder under outputs/.")
@device_option
@overwrite_option
def compare_command(old: str, new: str, **options: Any) -> Report:
    """Say whether NEW is better than OLD on labelled frames, and exit with 1 if it is worse.

    Each is a run, a published .pth, a bundle or `starter`.
    """
    from adventrt.train import compare

    return compare(old, new, **options)


@command(
    "export",
    "runs/mine --trt --frames drive.mp4",
    "runs/mine --precision auto --frames drive.mp4",
    "theirs.onnx --classes other,road --mean 0 --std 255",
)
@click.argument("models", nargs=-1, metavar="[MODEL]...")
@option("--out", metavar="BUNDLE", help="Default: a new folder under bundles/.")
@option("--trt", is_flag=True, help="Lay the graph out for TensorRT and build an engine.")
@option("--torch", is_flag=True, help="Add model.pt2, for the torch back end.")
@option(
    "--precision",
    type=click.Choice(["auto", "fp32", "bf16", "fp16", "int8"], case_sensitive=False),
    help="auto keeps the fastest here that passes its gate. Default: fp32, and fp16 with --trt.",
)
@size_option
@option("--frames", metavar="FOOTAGE", help="Your footage, to calibrate and check on.")
@topic_option
@camera_option
@option("--labelled", metavar="DATA", help="Labelled frames, to fit the entropy's meaning on.")
@only_option
@option("--error-rate", type=float, help="Among pixels that are not unknown. Default: 0.05.")
@option("--classes", metavar="A,B,...", help="For an ONNX file: its classes, or a file of them.")
@option("--mean", metavar="R,G,B", help="For an ONNX file: what to subtract, in levels to 255.")
@option("--std", metavar="R,G,B", help="For an ONNX file: what to divide by then, in levels.")
@option("--bgr", is_flag=True, help="For an ONNX file: it takes blue first.")
@option("--output", metavar="NAME", help="For an ONNX file: which of its outputs to use.")
@option(
    "--resize",
    type=click.Choice(["bilinear", "bicubic"], case_sensitive=False),
    help="For an ONNX file: the filter that it was trained with. Default: bilinear.",
)
@option("--notice", help="A line to show whenever the model is used, such as its terms.")
@device_option
@overwrite_option
def export_command(models: tuple[str, ...] = (), **options: Any) -> Report:
    """Turn a model into a checked bundle for `infer`.

    A MODEL is a run, a published .pth, a bundle, `starter`, or a segmenter's ONNX file. Several
    are an ensemble. Default: the newest run under runs/, else the starter model.
    """
    from adventrt.export import export

    return export(*models, **options)


@command(
    "infer",
    "drive.mp4",
    "drives/ --model bundles/mine --save labels,report",
    "drive.mcap --topic /front/image --camera front.toml --smooth",
    "/dev/video0 --segment 60 --show",
)
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@model_option
@detector_option
@option("--min-score", type=float, help="The lowest score of a box. Default: 0.3.")
@option("--unknown", is_flag=True, help="Label pixels above the calibrated entropy as 255.")
@option("--smooth", is_flag=True, help="Blend in earlier logits, so that labels hold still.")
@option(
    "--every",
    type=click.IntRange(1),
    metavar="N",
    help="Run the segmenter on one frame in N, and carry its logits between.",
)
@topic_option
@cameras_option
@option("--out", metavar="DIR", help="Default: a new folder under outputs/.")
@option(
    "--save",
    metavar="KINDS",
    multiple=True,
    help="Any of video (the default), labels, entropy, bag and report, with commas; or none.",
)
@option("--max-frames", type=click.IntRange(1), help="Stop each source after this many.")
@option("--segment", type=float, metavar="SECONDS", help="Cut the output into segments.")
@option(
    "--patience",
    type=float,
    metavar="SECONDS",
    help="Give up on a silent live source (default: 10 s at first, then never), or on a Ray "
    "cluster with no machine to fit (600 s).",
)
@option("--jsonl", is_flag=True, help="Also print each frame's line on standard output.")
@option("--show", is_flag=True, help="Serve a live view on 127.0.0.1.")
@option("--port", type=int, help="The live view's port. Default: 8420.")
@option("--software-codecs", is_flag=True, help="Use no hardware decoder or encoder.")
@option("--ray", metavar="ADDRESS", help="Spread the sources over a Ray cluster.")
@device_option
@backend_option
@threads_option
@overwrite_option
def infer_command(sources: tuple[str, ...], jsonl: bool = False, **options: Any) -> Report:
    """Find labels, entropy and boxes in videos, images, folders, ROS bags or live sources.

    A live SOURCE is a V4L2 device, 'gst:PIPELINE', or an rtsp://, udp://, tcp:// or srt:// address.
    """
    if "save" in options:
        options["save"] = ",".join(options["save"])
    from adventrt.runtime import infer

    return infer(*sources, jsonl=sys.stdout if jsonl else None, **options)


@command("mine", "outputs/drive --top 200 --out to-label", "outputs/batch --format cvat")
@click.argument("results", nargs=-1, required=True, metavar="INFER_OUT...")
@option("--top", type=click.IntRange(1), help="How many frames. Default: 100.")
@option(
    "--format",
    type=click.Choice(["folder", "cvat"], case_sensitive=False),
    help="folder (the default) is what `train` reads; cvat adds an archive that CVAT imports.",
)
@option("--out", metavar="DIR", help="Default: a new folder, mined/.")
@device_option
@overwrite_option
def mine_command(results: tuple[str, ...], **options: Any) -> Report:
    """Collect the frames of `infer`'s results that teach most, with draft masks, to label."""
    from adventrt.runtime import mine

    return mine(*results, **options)


@command("bench", "", "drive.mp4 --model bundles/mine --backend openvino")
@click.argument("source", required=False)
@model_option
@detector_option
@option("--max-frames", type=click.IntRange(1), help="Default: 100.")
@device_option
@backend_option
@threads_option
def bench_command(**options: Any) -> Report:
    """Measure FPS, and latency by stage, on SOURCE or on generated frames."""
    from adventrt.runtime.commands.bench import bench

    return bench(**options)


@command("doctor", "", "--json")
def doctor_command() -> Report:
    """Say what works on this machine, and how to fix what does not."""
    from adventrt.runtime.commands.doctor import doctor

    return doctor()


@command("demo", "", "--steps 100 --out first-try")
@option("--out", metavar="DIR", help="Default: a new folder, demo/.")
@option("--steps", type=click.IntRange(1), help="Training steps.")
@device_option
def demo_command(**options: Any) -> Report:
    """Train, export and infer on generated street scenes."""
    from adventrt.export.demo import demo

    return demo(**options)


if __name__ == "__main__":
    main()
