"""The README's picture: a generated street in fog, before and after the demo's adaptation.

python docs/make_picture.py
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from PIL import Image

from adventrt.export import export
from adventrt.runtime import Predictor
from adventrt.runtime.compute.lettering import lettering
from adventrt.runtime.frames import Size
from adventrt.train import train
from adventrt.train.data.streets import drive

PANEL = Size(448, 224)
RUNS = {"trained on clear weather": {"method": "source"}, "adapted to fog, with no labels": {}}


def titled(rgb: np.ndarray, title: str) -> np.ndarray:
    image = Image.new("RGB", (PANEL.width + 8, PANEL.height + 32), "white")
    image.paste("black", (4, 6), Image.fromarray(lettering(title, 15)))
    image.paste(Image.fromarray(rgb), (4, 28))
    return np.asarray(image)


def row(folder: Path, rgb: np.ndarray, name: str, settings: dict) -> np.ndarray:
    miou = train(out=folder / "run", **settings)["val"]["miou"]
    with Predictor(export(folder / "run", out=folder / "bundle")["bundle"]) as predictor:
        result, colours = predictor.predict(rgb), np.uint8(predictor.bundle.colours)
    entropy = cv2.applyColorMap(np.uint8(255 * result.entropy), cv2.COLORMAP_INFERNO)[..., ::-1]
    return np.hstack(
        [
            titled(rgb, f"A model {name}"),
            titled(colours[result.labels], f"Its labels: {100 * miou:.0f} mIoU on such streets"),
            titled(entropy, "Its entropy: bright where it is unsure"),
        ]
    )


if __name__ == "__main__":
    (frame,) = drive(PANEL, 1)
    with TemporaryDirectory() as scratch:
        rows = [row(Path(scratch, name), frame, name, settings) for name, settings in RUNS.items()]
    Image.fromarray(np.vstack(rows)).save(Path(__file__).with_name("adaptation.jpg"), quality=90)
