"""`bench`: throughput, and latency by stage."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from operator import attrgetter
from time import perf_counter
from typing import Any

import cv2
import numpy as np

from ..bundle import newest_bundle
from ..console import log, progress
from ..files import StrPath
from ..frames import Frame, Rgb, Size
from ..media.sources import open_source
from ..predictor import Predictor

_GENERATED_SIZE = Size(1920, 1080)
_WARM_UP_FRAMES = 4


def pattern_frame(size: Size, seed: int) -> Rgb:
    """Overlapping discs of every scale, which have edges and flat regions as a real frame does."""
    rng = np.random.default_rng(seed)
    rgb = np.full((*size.shape, 3), 128, np.uint8)
    for radius in np.geomspace(size.width / 3, 4, 150).astype(int).tolist():
        centre = rng.integers(0, size).tolist()
        cv2.circle(rgb, centre, radius, rng.integers(0, 256, 3).tolist(), cv2.FILLED, cv2.LINE_AA)
    return rgb


def bench(
    source: StrPath | None = None,
    *,
    model: StrPath | None = None,
    detector: StrPath | None = None,
    max_frames: int = 100,
    device: str = "auto",
    backend: str = "auto",
    threads: int | None = None,
) -> dict[str, Any]:
    """Two passes to labels and entropy: a frame at a time for latency, then overlapped for FPS."""
    generated = [] if source else [pattern_frame(_GENERATED_SIZE, seed) for seed in range(4)]
    with Predictor(
        model or newest_bundle(), detector=detector, device=device, backend=backend, threads=threads
    ) as predictor:
        log.info(f"Model: {predictor}")

        def frames(count: int) -> Iterator[Frame]:
            if source is None:
                yield from (Frame(generated[i % len(generated)], i) for i in range(count))
                return
            with closing(open_source(source)) as opened:
                yield from islice(opened.frames(keep_yuv=True), count)

        *_, shape = predictor.process_all(frames(_WARM_UP_FRAMES), attrgetter("shape"))
        times: dict[str, list[float]] = defaultdict(list)
        with progress("Measuring", 2 * max_frames) as advance:
            asked = perf_counter()
            for frame in frames(max_frames):
                arrived = perf_counter()
                stages = {"decode": 1e3 * (arrived - asked)} if source else {}
                stages |= predictor.process(frame).stage_ms
                stages["frame"] = 1e3 * (perf_counter() - asked)
                for stage, ms in stages.items():
                    times[stage].append(ms)
                advance()
                asked = perf_counter()
            for _ in predictor.process_all(frames(max_frames), attrgetter("shape")):
                advance()
            seconds = perf_counter() - asked
    return {
        "model": str(predictor.bundle),
        "device": predictor.device,
        "backend": predictor.backend,
        "source": str(source or "generated frames"),
        "size": str(Size(*shape[::-1])),
        "frames": len(times["frame"]),
        "fps": len(times["frame"]) / seconds,
        "stages": {
            stage: {f"p{p}_ms": float(np.percentile(ms, p)) for p in (50, 99)}
            for stage, ms in times.items()
        },
    }
