"""What the statistics and the shift alarm cost."""

import statistics
from time import perf_counter

from measuring import data, print_table

from adventrt.runtime import Predictor, ShiftAlarm
from adventrt.runtime.media.sources import open_source

_WARM_UP = 10  # frames


def cost() -> None:
    """As a mean, since the alarm looks for dirt on only some frames."""
    with Predictor(device="cpu", threads=1) as predictor:
        alarm, rows = ShiftAlarm(predictor.bundle.baseline), []
        for name in ("highway-540p.mp4", "park-1080p.mp4"):
            whole, ours = [], []
            for frame, _ in zip(
                open_source(data(f"data/videos/{name}")).frames(), range(70), strict=False
            ):
                result, started = predictor.process(frame), perf_counter()
                alarm.update(result)
                ours.append(result.stage_ms["statistics"] + 1e3 * (perf_counter() - started))
                whole.append(sum(result.stage_ms.values()))
            part, total = statistics.mean(ours[_WARM_UP:]), statistics.mean(whole[_WARM_UP:])
            rows.append((name, f"{part:.2f}", f"{total:.1f}", f"{part / total:.1%}"))
    print_table("On one core", ("Clip", "Statistics and alarm, ms", "Frame, ms", "Share"), rows)


if __name__ == "__main__":
    cost()
