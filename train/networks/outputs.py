"""Finding the smallest logits in whatever someone else's module returns."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...runtime.errors import AdventrtError

RESIZE, SQUASH, ARGMAX = "resize", "squash", "argmax"
_KINDS = {"interpolate": RESIZE, "argmax": ARGMAX} | dict.fromkeys(
    ("softmax", "log_softmax", "sigmoid"), SQUASH
)
_STEPS_KEPT = 16  # enough for several heads, without holding every attention map of a transformer
_USUAL_KEYS = ("out", "logits")  # torchvision's, and transformers'


def pick_output(returned: Any, chosen: str | int | None) -> Tensor:
    """A tensor itself; what has a usual key, or the only map, in a mapping; a tuple's first map."""
    if isinstance(returned, Tensor) and chosen is None:
        return returned
    parts: Mapping[Any, Any]
    if isinstance(returned, list | tuple):
        named = getattr(returned, "_fields", range(len(returned)))
        parts = dict(zip(named, returned, strict=True))
    else:
        parts = returned if isinstance(returned, Mapping) else getattr(returned, "__dict__", {})
    maps = {str(key): x for key, x in parts.items() if isinstance(x, Tensor) and x.ndim in (3, 4)}
    keys = [key for key in (_USUAL_KEYS if chosen is None else [str(chosen)]) if key in maps]
    if chosen is None and (len(maps) == 1 or isinstance(returned, list | tuple)):
        keys += maps
    if keys:
        return maps[keys[0]]
    if not maps:
        raise AdventrtError(
            f"the module returns a {type(returned).__name__} with no map to choose; it must give "
            "logits of shape NxCxHxW, alone or in a tuple or a mapping"
        )
    raise AdventrtError(
        f"the module returns the maps {', '.join(maps)}; name the one that holds logits as `output`"
    )


@dataclass(frozen=True)
class Step:
    """One call of a resize, a softmax, a sigmoid or an argmax."""

    kind: str
    function: Callable[..., Tensor]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Tensor

    @property
    def source(self) -> Tensor:
        source: Tensor = self.args[0] if self.args else self.kwargs["input"]
        return source

    def is_ours_to_do(self) -> bool:
        """Whether the runtime's pass does the same, and nothing changed its tensors in place."""
        if self.source.ndim != 4:
            return False
        if self.kind == RESIZE:
            grows = self.result.shape[2:].numel() >= self.source.shape[2:].numel()
            fits = grows and self.kwargs.get("mode") == "bilinear"
        else:
            axis = self.args[1] if len(self.args) > 1 else self.kwargs.get("dim")
            fits = axis in (1, -3) or self.function.__name__ == "sigmoid"
        return fits and torch.equal(self.function(*self.args, **self.kwargs), self.result)


class LastSteps(TorchFunctionMode):
    """While it is entered, it notes the last few steps of those kinds that a module takes."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if kind := _KINDS.get(getattr(func, "__name__", "")):
            self.steps.append(Step(kind, func, args, kwargs or {}, result))
            del self.steps[:-_STEPS_KEPT]
        return result

    def behind(self, output: Tensor, kinds: Collection[str]) -> list[Step]:
        """The steps that made `output`, last first, as far back as each is a new one of `kinds`."""
        found: list[Step] = []
        for step in reversed(self.steps):
            if step.result is output:
                if step.kind not in kinds or any(step.kind == later.kind for later in found):
                    break
                found.append(step)
                output = step.source
        return found
