"""Running a bundle on frames and video. Nothing here needs PyTorch."""

from .errors import AdventrtError
from .frames import Result
from .inference import infer
from .predictor import Predictor

__all__ = ["AdventrtError", "Predictor", "Result", "infer"]
