"""What a camera's mask costs: the fused pass with and without one, beside a whole frame's time."""

import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from measuring import data, print_table

from adventrt.runtime import Predictor
from adventrt.runtime.media.sources import open_source


def masks(height: int, width: int) -> dict[str, np.ndarray]:
    """The speck hides next to nothing, so it saves no work."""
    speck, bonnet, fisheye = np.full((3, height, width), 255, np.uint8)
    speck[:8, :8] = 0
    cv2.ellipse(bonnet, (width // 2, height), (width // 2, height // 6), 0, 0, 360, (0,), -1)
    fisheye[:] = 0
    cv2.circle(fisheye, (width // 2, height // 2), width * 2 // 5, (255,), -1)
    return {"A speck": speck, "A bonnet": bonnet, "A fisheye's border": fisheye}


def main(scratch: Path) -> None:
    source = open_source(data("data/videos/park-1080p.mp4"))
    predictors = {"None": Predictor(device="cpu", threads=1)}
    for name, mask in masks(1080, 1920).items():
        cv2.imwrite(str(scratch / "mask.png"), mask)
        (scratch / "camera.toml").write_text('mask = "mask.png"')
        predictors[name] = Predictor(device="cpu", threads=1, camera=scratch / "camera.toml")
    times: dict[str, list[dict[str, float]]] = {name: [] for name in predictors}
    for frame in source.frames(keep_yuv=True):
        for name, predictor in predictors.items():
            times[name].append(predictor.process(frame).stage_ms)

    whole = statistics.median(sum(stages.values()) for stages in times["None"])
    finish = {
        name: statistics.median(x["entropy"] + x["statistics"] for x in frames)
        for name, frames in times.items()
    }
    rows = [
        (name, f"{ms:.2f}", f"{(ms - finish['None']) / whole:+.1%}") for name, ms in finish.items()
    ]
    header = "Mask", "Fused pass and statistics, ms", f"Change, of a frame's {whole:.1f} ms"
    print_table("The starter model at 1080p, on one thread", header, rows)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder))
