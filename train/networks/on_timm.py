"""Any timm encoder as features at strides 4, 8, 16 and 32, under a decoder."""

import torch
from timm.models._efficientnet_blocks import ConvBnAct
from torch import Tensor, nn

from ..config import TrainConfig
from .layers import resized
from .network import Network
from .pretrained import Pretrained, normalisation_of, timm_model

_STRIDES = (4, 8, 16, 32)


class OnTimm(Network):
    _encoder_rate, _frozen_norms = 1.0, False

    def __init__(self, encoder: str, classes: int, *, pretrained: Pretrained) -> None:
        super().__init__()
        with torch.device("meta"):  # only to learn its strides
            probe = timm_model(encoder, False, features_only=True)
        strides = probe.feature_info.reduction()
        self.patch = 0 if set(_STRIDES) <= set(strides) else strides[-1]
        """A plain transformer's patch size: all its features have that stride."""
        last_at = {stride: index for index, stride in enumerate(strides)}
        options = (
            {"out_indices": 4, "dynamic_img_size": True}
            if self.patch
            else {"out_indices": [last_at[s] for s in _STRIDES]}
        )
        self.encoder = timm_model(encoder, pretrained, features_only=True, **options)
        self.set_normalisation(*normalisation_of(self.encoder))
        blocks = getattr(self.encoder, "blocks", None)
        if blocks is not None and isinstance(blocks[-1][-1], ConvBnAct):
            blocks[-1] = nn.Identity()  # MobileNets end by widening for their classifier
        with torch.no_grad():
            self.encoder.eval()
            features = self.pyramid(torch.zeros(1, 3, 64, 64))
        self.encoder.train()
        self.decoder = self.make_decoder([feature.shape[1] for feature in features], classes)

    def make_decoder(self, channels: list[int], classes: int) -> nn.Module:
        raise NotImplementedError

    def set_up(self, config: TrainConfig) -> None:
        self._encoder_rate, self._frozen_norms = config.encoder_rate, config.freeze_encoder_norms

    def train(self, mode: bool = True) -> "OnTimm":
        super().train(mode)
        self.encoder.train(mode and not self._frozen_norms)
        return self

    def pyramid(self, normalised: Tensor) -> list[Tensor]:
        if not self.patch:
            return list(self.encoder(normalised))
        shape = normalised.shape[2:]
        whole_patches = [round(side / self.patch) * self.patch for side in shape]
        features = self.encoder(resized(normalised, whole_patches))
        return [
            resized(feature, [-(-side // stride) for side in shape])
            for feature, stride in zip(features, _STRIDES, strict=True)
        ]

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        """A transformer forgets its pretraining at the rate that suits a convolutional encoder."""
        encoder, decoder = list(self.encoder.parameters()), list(self.decoder.parameters())
        return [(encoder, self._encoder_rate * (0.25 if self.patch else 1)), (decoder, 5.0)]
