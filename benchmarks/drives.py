"""The alarm's footage in two halves, and each frame's thumbnails, which are computed once."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path
from tempfile import gettempdir

import cv2
import faults
import numpy as np
from measuring import data

from adventrt.cpp_ops import entropy_map, resize
from adventrt.runtime.baseline import Statistics
from adventrt.runtime.bundle import ONNX, Bundle
from adventrt.runtime.compute.backends import CpuNetwork, openvino
from adventrt.runtime.files import atomic
from adventrt.runtime.media.sources import open_source
from adventrt.runtime.media.stills import UNTIMED_RATE
from adventrt.runtime.monitor.statistics import THUMBNAIL, measure_thumbnails

CACHE = Path(gettempdir(), "adventrt-alarm")
STARTER = Bundle.open("starter")
SENSOR_NOISE = 2  # levels, added after a fault so that mud is not perfectly still
_MOST_VIDEO_FRAMES = 250


@dataclass(frozen=True)
class Drive:
    name: str
    pattern: str
    """A video, or stills in the order of their names."""
    rate: float = float(UNTIMED_RATE)
    """Stills are 0.1 s apart, as `infer` times a folder, though most were taken seconds apart."""

    def pictures(self, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        """At the size of the starter's input."""
        files, size = sorted(data("data").glob(self.pattern)), STARTER.interface.input_size.shape
        if len(files) > 1:
            for file in files[start:stop]:
                yield resize(cv2.imread(file, cv2.IMREAD_COLOR_RGB), size, threads=1)
        else:
            frames = open_source(files[0]).frames(keep_yuv=True)
            for frame in islice(frames, start, stop or _MOST_VIDEO_FRAMES):
                yield frame.resized(size, threads=1)


@dataclass(frozen=True)
class Half:
    clean: list[Drive]
    """Daytime driving, in which any event is false."""
    odd: list[Drive]
    """Each must raise the alarm."""
    either: list[Drive]
    """Dusk, sunset and rain, which are neither clean daytime nor a fault."""


def _sim(towns: str, *weathers: str) -> list[Drive]:
    """A town, a weather and a car's camera make a drive."""
    names = [f"{t}_{w}_{car}" for t in towns.split() for w in weathers for car in "AJ"]
    return [Drive(f"sim {name}", f"sim/images/*_{name}.jpg") for name in names]


HALVES = {
    "tuning": Half(
        clean=[
            Drive("highway-540p", "videos/highway-540p.mp4", 25),
            Drive("CamVid 0006R0", "real-train/images/0006R0*"),
            Drive("kitti-train", "kitti-train/images/*"),
            Drive("boxes-clear Town01", "boxes-clear/images/Town01*"),
            *_sim("T01 T02", "CN"),
        ],
        odd=[
            Drive("fog, Town02", "boxes-fog-train/images/Town02*"),
            Drive("no street, park-1080p", "videos/park-1080p.mp4", 30),
            Drive("no street, av1_video", "video-forms/av1_video.mkv", 25),
            Drive("no street, no_duration", "video-forms/no_duration.webm", 15),
        ],
        either=[
            Drive("dusk, CamVid 0001TP", "real-*/images/0001TP*"),
            *_sim("T01 T02", "CS", "HRN"),
        ],
    ),
    "scoring": Half(
        clean=[
            Drive("highway-720p", "videos/highway-720p.mp4", 25),
            Drive("sequence", "sequence/images/*", 15),
            Drive("CamVid 0016E5", "real-train/images/0016E5*"),
            Drive("CamVid Seq05VD", "real-val/images/Seq05VD*"),
            Drive("kitti-val", "kitti-val/images/*"),
            Drive("boxes-kitti", "boxes-kitti/image_2/*"),
            Drive("boxes-clear Town03", "boxes-clear/images/Town03*"),
            *_sim("T03", "CN"),
        ],
        odd=[
            Drive("night-and-snow", "night-and-snow/*"),
            Drive("fog, Town04", "boxes-fog-train/images/Town04*"),
            Drive("fog, Town05", "boxes-fog-val/images/*"),
            Drive("no street, nasa_13013", "video-forms/nasa_13013_hdr.mp4", 25),
            Drive("no street, testsrc2", "video-forms/testsrc2_mpeg4.avi", 30),
        ],
        either=_sim("T03", "CS", "HRN"),
    ),
}


@dataclass(frozen=True)
class Trial:
    """A fault over one second of a drive."""

    drive: Drive
    fault: faults.Fault
    start: int
    seed: int

    @property
    def stop(self) -> int:
        return self.start + round(self.drive.rate) + 1

    def pictures(self) -> Iterator[np.ndarray]:
        cv2.setRNGSeed(self.seed)
        for rgb in self.drive.pictures(self.start, self.stop):
            noise = np.empty(rgb.shape, np.int8)
            cv2.randn(noise, (0,) * 3, (SENSOR_NOISE,) * 3)
            yield cv2.add(self.fault(rgb, self.seed), noise, dtype=cv2.CV_8U)


@cache
def _network() -> CpuNetwork:
    """In bf16 where the processor has it, which halves the wait."""
    return openvino.on_cpu(replace(STARTER, precision="bf16"), 1, True)


def thumbnails(footage: Drive | Trial) -> tuple[np.ndarray, np.ndarray]:
    """Of each frame's picture and entropy. Other weights or faults have other files."""
    if isinstance(footage, Drive):
        name, made_by = footage.name, footage.pattern
    else:
        name = f"{footage.drive.name} {footage.fault.__name__} {footage.start} {footage.seed}"
        made_by = footage.drive.pattern + Path(faults.__file__).read_text()
    file = CACHE / f"{name} {zlib.crc32((made_by + STARTER.sha256[ONNX]).encode()):x}.npz"
    if not file.exists():
        pictures, entropies = [], []
        for rgb in footage.pictures():
            logits = np.ascontiguousarray(_network()(rgb[None])[0], np.float32)
            pictures.append(resize(rgb, THUMBNAIL, threads=1))
            entropies.append(entropy_map(logits, THUMBNAIL, False, threads=1)[1])
        CACHE.mkdir(exist_ok=True)
        with atomic(file) as scratch, scratch.open("wb") as stream:
            np.savez(stream, pictures=pictures, entropies=np.array(entropies, np.float16))
    with np.load(file) as stored:
        return stored["pictures"], stored["entropies"].astype(np.float32)


@cache
def statistics_of(footage: Drive | Trial) -> list[Statistics]:
    return list(map(measure_thumbnails, *thumbnails(footage)))


def first_scored(drive: Drive) -> int:
    """The frames before it, a third of the drive, make the camera's own baseline."""
    return len(statistics_of(drive)) // 3


def trials_of(drive: Drive, fault: faults.Fault) -> list[Trial]:
    """Spread over the scored frames. Mud and shadows vary most, so they have more."""
    last = len(statistics_of(drive)) - round(drive.rate) - 1
    count = 6 if fault in (faults.mud, faults.shadow) else 3
    starts = np.linspace(last, first_scored(drive), count, endpoint=False).astype(int).tolist()
    seed = zlib.crc32(f"{drive.name} {fault.__name__}".encode()) % 10**6
    return [Trial(drive, fault, start, seed + i) for i, start in enumerate(starts)]
