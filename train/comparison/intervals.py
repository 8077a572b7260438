"""How sure a change in a score is, when frames of one drive are alike.

Such frames are not so many separate trials. So whole groups of them are left out in turn, and the
spread of the scores without each gives the interval: a jackknife, with Student's t. A bootstrap's
percentiles would be too narrow, as there are few groups.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_STUDENT_95 = (
    *(12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228),
    *(2.201, 2.179, 2.160, 2.145, 2.131, 2.120, 2.110, 2.101, 2.093),
)
"""Two-sided, from 1 degree of freedom on."""
_MOST_GROUPS = len(_STUDENT_95) + 1
_ENOUGH_DRIVES = 4
_RUNS = 8
_MINED_RANK = re.compile(r"^\d{4}-(?=.+-\d{6}$)")
_ROBOFLOW_HASH = re.compile(r"\.rf\.\w+$")

Interval = tuple[float, float]


@dataclass(frozen=True)
class Groups:
    frames: list[list[int]]
    """Each group's positions in the set."""
    drives: int
    are_drives: bool
    """Whether no drive was cut into runs of neighbouring frames."""

    def interval(self, change: float, without_each: NDArray[np.float64]) -> Interval | None:
        """The 95% interval of `change`, from its value with each group left out.

        None for one group, or if some group leaves nothing to score, which NaN stands for.
        """
        count = len(self.frames)
        if count < 2 or np.isnan(without_each).any():
            return None
        spread = float(np.sqrt((count - 1) * without_each.var()))
        reach = _STUDENT_95[max(_worth(self.frames) - 2, 0)] * spread
        return max(change - reach, -1.0), min(change + reach, 1.0)


def _worth(groups: list[list[int]]) -> int:
    """How many groups of one size would tell as much. One long drive outweighs many short ones."""
    sizes = np.array([len(group) for group in groups])
    return round(float(sizes.sum() ** 2 / (sizes**2).sum()))


def _drive_and_number(image: Path) -> tuple[str, int]:
    """A frame's number is the last long one in its name. The rest, and its folder, is its drive."""
    stem = _ROBOFLOW_HASH.sub("", _MINED_RANK.sub("", image.stem))
    numbers = list(re.finditer(r"[0-9]+", stem))
    if not numbers:
        return str(image.parent), 0
    number = ([found for found in numbers if len(found[0]) >= 3] or numbers)[-1]
    return f"{image.parent}/{stem[: number.start()]}*{stem[number.end() :]}", int(number[0])


def groups_of(images: Sequence[Path]) -> Groups:
    """Whole drives; or, if there are too few to judge by, long runs of neighbouring frames."""
    by_drive: dict[str, list[int]] = defaultdict(list)
    for (drive, _), index in sorted((_drive_and_number(x), i) for i, x in enumerate(images)):
        by_drive[drive].append(index)
    drives = list(by_drive.values())
    are_drives = _worth(drives) >= _ENOUGH_DRIVES
    parts = drives if are_drives else [run for x in drives for run in _runs(x, len(images))]
    together = np.array_split(range(len(parts)), min(len(parts), _MOST_GROUPS))
    frames = [[index for part in chosen for index in parts[part]] for chosen in together]
    return Groups(frames, len(drives), are_drives)


def _runs(drive: list[int], total: int) -> list[list[int]]:
    count = min(max(round(_RUNS * len(drive) / total), 1), len(drive))
    return [run.tolist() for run in np.array_split(drive, count)]


def verdict(found: Interval | None) -> str:
    if found is None or found[0] <= 0 <= found[1]:
        return "unclear"
    return "better" if found[0] > 0 else "worse"
