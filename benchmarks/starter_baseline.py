"""Write the starter's baseline, from the daytime drives that it was trained on.

Only those in the alarm's tuning half count, with the same number of frames from each.
"""

import json

from drives import HALVES, statistics_of

from adventrt.runtime.baseline import Baseline
from adventrt.runtime.bundle import MANIFEST, STARTER, STARTER_FP16
from adventrt.runtime.monitor.ranking import evenly

TRAINED_ON = ("highway-540p", "CamVid 0006R0")

if __name__ == "__main__":
    drives = [statistics_of(x) for x in HALVES["tuning"].clean if x.name in TRAINED_ON]
    count = min(map(len, drives))
    baseline = Baseline.of_statistics(x for frames in drives for x in evenly(frames, count))
    for path in (STARTER / MANIFEST, STARTER_FP16 / MANIFEST):
        content = json.loads(path.read_bytes()) | {"baseline": baseline.content()}
        path.write_text(json.dumps(content, indent=2) + "\n")
