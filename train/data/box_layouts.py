from . import open_boxes

__all__ = ["open_boxes"]
