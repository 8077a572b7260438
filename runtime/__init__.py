"""Running a bundle on frames and video. Nothing here needs PyTorch."""

from .alarm import ShiftAlarm
from .errors import AdventrtError
from .frames import Result
from .inference import infer
from .mining import mine
from .predictor import Predictor

__all__ = ["AdventrtError", "Predictor", "Result", "ShiftAlarm", "infer", "mine"]
