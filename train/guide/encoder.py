"""The frozen vision transformer whose features the guide reads."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ...runtime.errors import AdventrtError, reason
from ...runtime.frames import Rgb, Size
from ..config import GuideSettings
from ..networks.pretrained import normalisation_of, timm_model
from ..precision import cpu_has_bf16
from .maps import with_aspect

_LAYERS = [-3, -1]  # the last knows best what a thing is, and an earlier one where it ends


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
        if self.device.type == "cpu" and cpu_has_bf16():
            for block in model.blocks:  # PyTorch's fused attention is slower there
                block.attn.fused_attn = False
        return model.to(self.device).eval(), patch

    def input_size(self, patches: int, aspect: float) -> Size:
        """About that many, of a frame that is not stretched, as it learnt from photographs."""
        return Size(*(side * self._loaded[1] for side in with_aspect(patches, aspect)))

    @torch.no_grad()
    def features(self, rgb: Rgb) -> Tensor:
        """Layers x channels x rows x columns, of a picture in whole patches."""
        model = self._loaded[0]
        mean, std = torch.tensor(normalisation_of(model), device=self.device)
        normalised = ((torch.tensor(rgb, device=self.device) - mean) / std).permute(2, 0, 1)[None]
        with torch.autocast("cpu", torch.bfloat16, enabled=cpu_has_bf16()):
            features = model.forward_intermediates(
                normalised, indices=_LAYERS, norm=True, intermediates_only=True
            )
        return torch.cat(features).float()
