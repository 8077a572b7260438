"""The frozen vision transformer whose features the guide reads."""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ...cpp_ops.plans import Shape
from ...runtime.errors import AdventrtError, reason
from ...runtime.frames import Rgb, Size
from ..config import GuideSettings
from ..networks.pretrained import normalisation_of, timm_model

FEWEST_PATCHES = 800


def _has_bf16() -> bool:
    """With these instructions it takes half the time; without, far longer."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class Encoder:
    """It is loaded, and so downloaded, only when it has work to do."""

    def __init__(self, settings: GuideSettings, device: torch.device) -> None:
        self.name, self._weights = settings.guide_encoder, settings.guide_weights
        self.device = device

    @cached_property
    def _loaded(self) -> tuple[Any, int]:
        try:
            model = timm_model(self.name, self._weights or True, dynamic_img_size=True)
            patch = model.patch_embed.patch_size[0]
        except Exception as error:  # timm and the hub's client raise many unrelated types
            raise AdventrtError(
                f"could not load the guide, {self.name}, from {self._weights or 'huggingface.co'} "
                f"({reason(error)}); get its file with `hf download timm/{self.name} "
                "model.safetensors --local-dir .` on any machine and set `guide_weights` to it in "
                "a recipe, or give a --method without guide"
            ) from error
        return model.to(self.device).eval(), patch

    @property
    def patch(self) -> int:
        return self._loaded[1]

    def grid(self, size: Size) -> Shape:
        """The patches for a frame of `size`. A small frame is enlarged."""
        scale = max(1 / self.patch, math.sqrt(FEWEST_PATCHES / math.prod(size)))
        return round(size.height * scale), round(size.width * scale)

    def input_size(self, grid: Shape) -> Size:
        return Size(grid[1] * self.patch, grid[0] * self.patch)

    @torch.no_grad()
    def features(self, rgb: Rgb) -> Tensor:
        """1 x channels x rows x columns, of a picture in whole patches."""
        model = self._loaded[0]
        mean, std = torch.tensor(normalisation_of(model), device=self.device)
        normalised = ((torch.tensor(rgb, device=self.device) - mean) / std).permute(2, 0, 1)[None]
        with torch.autocast("cpu", torch.bfloat16, enabled=_has_bf16()):
            features: list[Tensor] = model.forward_intermediates(
                normalised, indices=1, norm=True, intermediates_only=True
            )
        return features[0].float()
