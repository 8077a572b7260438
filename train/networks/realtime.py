"""The real-time segmenter: a timm encoder under a thin top-down decoder."""

from torch import Tensor, nn

from .layers import WIDTH, conv, convolutions_in, resized, separable
from .on_timm import OnTimm


class Decoder(nn.Module):
    """Merges strides 32, 16 and 8, and takes thin structures from stride 4."""

    def __init__(self, channels: list[int], classes: int) -> None:
        super().__init__()
        at4, at8, at16, at32 = channels
        self.context = nn.Sequential(conv(at32, WIDTH), separable(WIDTH, WIDTH, 5))
        self.lateral16 = conv(at16, WIDTH)
        self.merge16 = separable(WIDTH, WIDTH, 5)
        self.lateral8 = conv(at8, WIDTH)
        self.detail = separable(at4, WIDTH, 3, stride=2)
        self.merge8 = nn.Sequential(separable(WIDTH, WIDTH, 3), separable(WIDTH, 64, 3))
        self.classifier = nn.Conv2d(64, classes, 1)

    def forward(self, features: list[Tensor]) -> Tensor:
        at4, at8, at16, at32 = features
        x = self.merge16(resized(self.context(at32), at16.shape[2:]) + self.lateral16(at16))
        x = self.merge8(resized(x, at8.shape[2:]) + self.lateral8(at8) + self.detail(at4))
        logits: Tensor = self.classifier(x)
        return logits


class RealTimeSegmenter(OnTimm):
    exact_up_to = 8

    def make_decoder(self, channels: list[int], classes: int) -> nn.Module:
        return Decoder(channels, classes)

    def heads(self, normalised: Tensor, *, auxiliary: bool) -> list[Tensor]:
        return [self.decoder(self.pyramid(normalised))]

    def class_layers(self) -> list[nn.Conv2d]:
        return convolutions_in(self.decoder.get_submodule("classifier"))
