"""Frame age with a model slower than the camera, and the time to recover, on a real RTSP server.

Age runs from the camera's sending a frame, whose picture holds its number, to its result.
"""

import sys
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measuring import print_table

from adventrt.runtime import Predictor

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from cameras import RATE, RtspCamera, number_in
from making import tiny_bundle

FRAMES, RESTARTS = 150, 4
SLOW_LAYERS = [np.eye(512, 3) / 16, *[np.eye(512)] * 8, np.eye(3, 512)]

if __name__ == "__main__":
    with TemporaryDirectory() as folder, closing(RtspCamera(folder)) as camera:
        model = tiny_bundle(Path(folder, "slow"), SLOW_LAYERS, size=(256, 64), stride=2)
        with (
            Predictor(model, device="cpu") as predictor,
            closing(predictor.stream(camera.address)) as results,
        ):
            ages, inference, recoveries = [], [], []
            for result in results:
                ages.append(time.monotonic() - camera.publisher.sent[number_in(result.labels)])
                inference.append(sum(result.stage_ms.values()))
                if len(ages) == FRAMES:
                    break
            for outage in range(1, 1 + RESTARTS):
                camera.stop_server()
                time.sleep(0.7 * outage)
                camera.start_server()
                back = time.monotonic()
                next(result for result in results if result.gap)
                recoveries.append(time.monotonic() - back)
    allowed = 2 * (1e3 / RATE + np.median(inference))
    rows = [
        ("Inference, p50", f"{np.median(inference):.0f} ms", ""),
        ("Frame age, p50", f"{1e3 * np.median(ages):.0f} ms", ""),
        ("Frame age, p99", f"{1e3 * np.percentile(ages, 99):.0f} ms", f"{allowed:.0f} ms"),
        (f"Server back to first result, worst of {RESTARTS}", f"{max(recoveries):.2f} s", "3 s"),
    ]
    print_table(f"A {RATE} FPS camera, {FRAMES} results", ("What", "Measured", "Allowed"), rows)
