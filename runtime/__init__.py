"""Running a bundle on frames and video. Nothing here needs PyTorch."""

from .commands.inference import infer
from .commands.mining import mine
from .errors import AdventrtError
from .frames import Result
from .monitor.alarm import ShiftAlarm
from .predictor import Predictor

__all__ = ["AdventrtError", "Predictor", "Result", "ShiftAlarm", "infer", "mine"]
