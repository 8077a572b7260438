"""`demo`: the whole chain on generated street scenes, inside one folder."""

from contextlib import closing
from fractions import Fraction
from pathlib import Path
from typing import Any

from ..runtime import AdventrtError, infer
from ..runtime.files import StrPath, new_folder
from ..runtime.frames import Size
from ..runtime.media.video_writer import VideoWriter, from_rgb
from ..train import train
from ..train.data.streets import drive
from .exporting import export

_PARTS = ("run", "fog.mp4", "bundle", "result")
_VIDEO_SIZE, _VIDEO_FRAMES, _RATE = Size(768, 384), 100, Fraction(25)


def demo(out: StrPath | None = None, *, device: str = "auto", **settings: Any) -> dict[str, Any]:
    if not out:
        with new_folder(Path(), "demo") as folder:
            return demo(folder, device=device, **settings)
    folder = Path(out)
    run, video, bundle, result = (folder / name for name in _PARTS)
    if folder.is_file() or any(part.exists() for part in (run, video, bundle, result)):
        raise AdventrtError(f"{folder} is in use; choose another --out")
    report = {"train": train(out=run, device=device, **settings)}
    with closing(VideoWriter(video, *_VIDEO_SIZE, _RATE)) as writer:
        for index, rgb in enumerate(drive(_VIDEO_SIZE, _VIDEO_FRAMES)):
            writer.write(from_rgb(rgb), float(index / _RATE))
    report["export"] = export(run, out=bundle, frames=video)
    report["infer"] = infer(video, model=bundle, out=result, device=device)
    return report
