"""CVAT's part in correcting a mined frame, played by Datumaro in an environment of its own.

The archive is read as CVAT's importer does. Someone erases the top eight rows, and the task is
exported as CVAT does: with a black background added, unless it has a label of that name.
"""

import json
import sys
from pathlib import Path

import datumaro as dm
import numpy as np


def erased(item):
    masks = [(x.label, x.image & (np.arange(len(x.image)) >= 8)[:, None]) for x in item.annotations]
    return item.wrap(annotations=[dm.Mask(image, label=label) for label, image in masks])


for folder in sys.argv[1:]:
    assert "voc_segmentation" in dm.Environment().detect_dataset(f"{folder}/in")
    read = dm.Dataset.import_from(f"{folder}/in", "voc_segmentation")
    names = [x.name for x in read.categories()[dm.AnnotationType.label]]
    (item,) = read
    found = {names[x.label]: x.image for x in item.annotations}
    np.savez(f"{folder}/read.npz", picture=item.media.data[..., ::-1], **found)
    task = dm.Dataset.from_iterable([erased(item)], categories=names)
    colours = {"background": (0, 0, 0)}  # first, as unpainted pixels get the first label
    for label in json.loads(Path(folder, "set/cvat-labels.json").read_text()):
        colours[label["name"]] = bytes.fromhex(label["color"][1:])
    rows = "".join(f"{name}:{r},{g},{b}::\n" for name, (r, g, b) in colours.items())
    Path(listed := f"{folder}/labelmap.txt").write_text(rows, encoding="utf-8")
    task.export(f"{folder}/masks", "voc_segmentation", save_media=True, label_map=listed)
    task.export(f"{folder}/xml", "cvat", save_media=True)
