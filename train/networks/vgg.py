"""DeepLab-v2 on VGG-16."""

from torch import Tensor, nn

from .deeplab import AtrousHead
from .layers import convolutions_in
from .network import Network
from .pretrained import IMAGENET_MEAN, IMAGENET_STD, Pretrained, timm_model

_POOL4, _POOL5 = 23, 30  # positions in VGG-16's `features`


class DeepLabVgg(Network):
    """No last two pools, a dilated conv5, and two 1024-wide layers before the head."""

    align_corners = True
    resize_filter = "bicubic"

    def __init__(self, classes: int, *, pretrained: Pretrained) -> None:
        super().__init__()
        self.set_normalisation(IMAGENET_MEAN, IMAGENET_STD)
        layers = list(timm_model("vgg16.tv_in1k", pretrained, num_classes=0).features)
        conv5 = layers[_POOL4 + 1 : _POOL5]
        for layer in conv5[::2]:
            layer.dilation = layer.padding = (2, 2)
        self.features = nn.Sequential(*layers[:_POOL4], *conv5)
        for inputs in (512, 1024):
            self.features.extend([nn.Conv2d(inputs, 1024, 3, padding=4, dilation=4), nn.ReLU(True)])
        self.classifier = AtrousHead(1024, classes)

    def heads(self, normalised: Tensor, *, auxiliary: bool) -> list[Tensor]:
        return [self.classifier(self.features(normalised))]

    def class_layers(self) -> list[nn.Conv2d]:
        return convolutions_in(self.classifier)

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        return [(list(self.features.parameters()), 1.0), (list(self.classifier.parameters()), 10.0)]
