"""Tiny labelled sets, written file by file."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

PHOTO = np.zeros((20, 30, 3), np.uint8)
IDS = np.repeat(np.uint8([0, 1, 2]), 10)[None].repeat(20, 0)
NAMES = ("sky", "road", "car")


def put(files, folder="set"):
    """From paths to text, JSON, arrays or images. It returns the folder."""
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str | dict):
            path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        else:
            (content if isinstance(content, Image.Image) else Image.fromarray(content)).save(path)
    return folder


def named_pixels(data, index=0):
    """A frame's mask as an array of class names, with '' where it is ignored."""
    return np.array([*data.classes, *[""] * (256 - len(data.classes))])[data.read(index)[1]]


def named_boxes(data, index=0):
    """Those of a frame's boxes that are objects."""
    rows = data.boxes[index].round(2).tolist()
    return [(data.classes[int(label)], *xyxy) for *xyxy, label, role in rows if not role]


def stems(images):
    return "".join(image.stem for image in images)
