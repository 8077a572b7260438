"""The shift alarm on all the footage: false events, added faults, and scenes that must raise it.

    python benchmarks/alarm.py [tuning]

The drives are split in two (drives.py): set the alarm's margins on the tuning half, and then score
the other. docs/performance.md says which rules came after a look at the scoring half. The first run
takes a few minutes, to run the starter on each frame with OpenVINO; later ones take seconds.
"""

import sys
from collections.abc import Callable, Iterator, Sequence

import faults
from drives import HALVES, STARTER, Drive, Half, Trial, first_scored, statistics_of, trials_of
from measuring import print_table

from adventrt.runtime import Result, ShiftAlarm
from adventrt.runtime.baseline import Baseline, Statistics
from adventrt.runtime.monitor.alarm import Event

LEAD_SECONDS, HELD_SECONDS = 2, 1


def starters(drive: Drive) -> Baseline:
    return STARTER.baseline


def own(drive: Drive) -> Baseline:
    return Baseline.of_statistics(statistics_of(drive)[: first_scored(drive)])


def standing(
    frames: Sequence[Statistics], rate: float, baseline: Baseline
) -> Iterator[Event | None]:
    """The event that is open at each frame."""
    alarm = ShiftAlarm(baseline)
    for index, frame in enumerate(frames):
        yield alarm.update(Result(index, index / rate, None, (0, 0), None, None, statistics=frame))


def events_in(frames: Sequence[Statistics], rate: float, baseline: Baseline) -> tuple[str, str]:
    """Their count and causes, and the seconds for which the alarm stood."""
    stood = [event for event in standing(frames, rate, baseline) if event]
    events = {event.start_index: event for event in stood}.values()
    causes = ", ".join(sorted({event.cause for event in events}))
    return f"{len(events)} ({causes})" if events else "0", f"{len(stood) / rate:.1f}"


def raised_when_held(frames: Sequence[Statistics], baseline: Baseline) -> int:
    """As if the car stood at each. A run of stills hides an odd one, which this does not."""
    return sum(any(standing([frame] * (5 * HELD_SECONDS + 1), 5, baseline)) for frame in frames)


def clean(half: Half) -> None:
    rows = []
    for drive in half.clean:
        frames, rate = statistics_of(drive), drive.rate
        row = [drive.name]
        for scored, baseline in (
            (frames, starters(drive)),
            (frames[first_scored(drive) :], own(drive)),
        ):
            held = f"{raised_when_held(scored, baseline)} of {len(scored)}"
            row += [f"{len(scored) / rate:.1f}", *events_in(scored, rate, baseline), held]
        rows.append(row)
    columns = "Events", "In alarm, s", "Frames that raise it if held"
    header = "Drive", "Starter's baseline, s", *columns, "Own baseline, s", *columns
    print_table("Clean daytime driving", header, rows)


def outcome(trial: Trial, baseline: Baseline, lead_seconds: float) -> tuple[str | None, float]:
    """The cause, if it was the same when raised and a second into the fault, and the delay."""
    rate = trial.drive.rate
    earliest = max(trial.start - round(lead_seconds * rate), first_scored(trial.drive))
    lead = statistics_of(trial.drive)[earliest : trial.start]
    events = standing([*lead, *statistics_of(trial)], rate, baseline)
    causes = [event and event.cause for event in events]
    if any(causes[: len(lead)]):
        return "raised before the fault", 0
    first = next((i for i, cause in enumerate(causes) if cause), None)
    if first is None:
        return None, 0
    return " then ".join(dict.fromkeys((causes[first], causes[-1]))), (first - len(lead)) / rate


def added(half: Half, baseline_of: Callable[[Drive], Baseline], title: str) -> None:
    rows, faulty = [], []
    kinds = [(fault, fault.__name__, LEAD_SECONDS) for fault in faults.CAUSES]
    for fault, name, lead in [*kinds, (faults.mud, "mud, from the first frame", 0)]:
        cause = faults.CAUSES[fault]
        found = [
            outcome(trial, baseline_of(drive), lead)
            for drive in half.clean
            for trial in trials_of(drive, fault)
        ]
        delays = [delay for said, delay in found if said == cause]
        wrong = [said or "nothing" for said, _ in found if said != cause]
        instead = ", ".join(f"{wrong.count(said)} {said}" for said in sorted(set(wrong)))
        slowest = f"{max(delays):.2f}" if cause and delays else ""
        rows.append((name, cause or "nothing", f"{len(delays)} of {len(found)}", slowest, instead))
        faulty += [said == cause for said, _ in found if cause and lead]
    right = f"{sum(faulty)} of {len(faulty)}, {sum(faulty) / len(faulty):.1%}"
    rows.append(("All faults that begin in a drive", "", right, "", ""))
    header = "Added for a second", "Should say", "Right", "Longest delay, s", "Instead"
    print_table(title, header, rows)


def against_the_starter(title: str, drives: Sequence[Drive]) -> None:
    rows = []
    for drive in drives:
        frames = statistics_of(drive)
        found = events_in(frames, drive.rate, starters(drive))
        rows.append((drive.name, f"{len(frames) / drive.rate:.1f}", *found))
    print_table(title, ("Footage", "Seconds", "Events", "In alarm, s"), rows)


if __name__ == "__main__":
    chosen = HALVES[sys.argv[1] if sys.argv[1:] else "scoring"]
    clean(chosen)
    added(chosen, starters, "Faults, against the starter's baseline")
    added(chosen, own, "Faults, against the camera's own baseline")
    against_the_starter("What must raise it", chosen.odd)
    against_the_starter("Dusk, sunset and rain, which may", chosen.either)
