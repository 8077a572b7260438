"""AdvEnt's discriminator."""

from itertools import pairwise

from torch import nn


def discriminator(classes: int) -> nn.Sequential:
    """Self-information maps, at least 32 pixels a side, to one source-or-target logit a patch."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((classes, 64, 128, 256, 512, 1)):
        layers += [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True)]
    return nn.Sequential(*layers[:-1])
