"""Any timm encoder as features at strides 4, 8, 16 and 32, under a decoder."""

import torch
from torch import Tensor, nn

from ..config import NetworkSettings
from .encoders import STRIDES, open_encoder
from .network import Network
from .pretrained import Pretrained, normalisation_of


class OnTimm(Network):
    exact_up_to: int
    """The largest stride at which the decoder needs a cell for each part of a stride."""

    def __init__(self, encoder: str, classes: int, *, pretrained: Pretrained) -> None:
        super().__init__()
        self.encoder, self._feeding = open_encoder(encoder, pretrained, self.exact_up_to)
        self.set_normalisation(*normalisation_of(self.encoder))
        with torch.no_grad():
            features = self.pyramid(torch.zeros(1, 3, 128, 128))
        self.encoder.train()
        self.decoder = self.make_decoder([feature.shape[1] for feature in features], classes)

    def make_decoder(self, channels: list[int], classes: int) -> nn.Module:
        raise NotImplementedError

    def set_up(self, settings: NetworkSettings) -> None:
        super().set_up(settings)
        if settings.frozen_stride and not self._feeding.patch:
            self._freeze_up_to(settings.frozen_stride)

    def _freeze_up_to(self, stride: int) -> None:
        """Those layers are the ones that a gradient from that stride's features reaches."""
        parameters = [x for x in self.encoder.parameters() if x.requires_grad]
        self.encoder.eval()
        features = self.pyramid(self.mean.new_zeros(1, 3, 128, 128))[STRIDES.index(stride)]
        self.train(self.training)
        reached = torch.autograd.grad(features.sum(), parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, reached, strict=True):
            parameter.requires_grad_(gradient is None)

    def pretrained_parts(self) -> list[nn.Module]:
        return [self.encoder]

    def pyramid(self, normalised: Tensor) -> list[Tensor]:
        return self._feeding.pyramid(self.encoder, normalised)

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        """A transformer forgets its pretraining at the rate that suits a convolutional encoder."""
        encoder, decoder = list(self.encoder.parameters()), list(self.decoder.parameters())
        return [
            (encoder, self.settings.encoder_rate * (0.25 if self._feeding.patch else 1)),
            (decoder, 5.0),
        ]
