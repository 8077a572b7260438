"""`summary.json`: what a folder of results was made from, and whether it is whole."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..bundle import DETECT, ONNX, STARTER, Bundle, sha256
from ..files import StrPath, read_json, write_json
from ..media.addresses import is_live, shown
from ..media.sources import image_files
from ..result_files import SUMMARY

FORMAT = 1
MODEL_KEYS = ("model_sha256", "fitted_sha256", "detector_sha256")
"""Together they change whenever the models' answers or alarms could."""
Summary = dict[str, Any]


def stamp_of(name: StrPath) -> str | None:
    """It changes when the source does. None for a source that cannot be read twice."""
    path = Path(name)
    if is_live(name) or not (path.is_dir() or path.is_file()):
        return None
    files = [file for file in image_files(path) if file.exists()] if path.is_dir() else [path]
    stats = ((file.name, file.stat()) for file in files)
    return sha256(ascii([(n, x.st_size, x.st_mtime_ns) for n, x in stats]).encode())[:16]


def new_summaries(
    names: Sequence[StrPath], bundles: dict[str, Bundle], options: dict[str, Any]
) -> list[Summary]:
    bundle = next(iter(bundles.values()))
    fitted = bundle.interface, bundle.calibration, bundle.baseline and bundle.baseline.content()
    common: Summary = {
        "model": str(bundle),
        "model_path": "starter" if bundle.path == STARTER else str(bundle.path.absolute()),
        "model_sha256": bundle.sha256[ONNX],
        "fitted_sha256": sha256(ascii(fitted).encode()),
        "classes": list(bundle.interface.classes),
        "options": options,
        "complete": False,
        "frames": 0,
    }
    if detector := bundles.get(DETECT):
        common |= {"detector": str(detector), "detector_sha256": detector.sha256[ONNX]}
    return [
        {
            "source": shown(name),
            "source_path": None if is_live(name) else str(Path(name).absolute()),
            "source_stamp": stamp_of(name),
            **common,
        }
        for name in names
    ]


def write_summary(folder: Path, summary: Summary) -> None:
    write_json(folder / SUMMARY, summary, FORMAT)


def read_summary(folder: Path) -> Summary:
    return read_json(folder / SUMMARY, FORMAT)
