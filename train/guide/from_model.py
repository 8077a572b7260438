"""The guide when there is no source: the model's own labels, put right by the encoder's features.

In a new domain a model is right about most of each class and wrong about some of it. The mean
feature of all that it calls road is therefore still a road's, and the patches that it got wrong lie
nearer to their own class's mean. The model keeps half of the say, as it alone sees thin things.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ...runtime.console import log, progress
from ...runtime.frames import Logits, Size
from ..checkpoints import Checkpoint
from ..data.footage import Picture
from .encoder import FEWEST_PATCHES, Encoder

_STRIDE = 8  # of the labels, in the network's input
_SIDE_MULTIPLE = 32
_MOST_FITTED_FRAMES = 200
_SHARE_POWER = 0.5  # halfway from equal classes to the model's shares, which slight the rare ones
_SHARPNESSES = [2 ** (power / 2) for power in range(2, 13)]
_SHARPNESS_PATCHES = 20_000


def _stretched(maps: Tensor, shape: Sequence[int]) -> Tensor:
    return F.interpolate(maps[None], list(shape), mode="bilinear", antialias=True)[0]


def _with_aspect(area: float, aspect: float, multiple: int = 1) -> Size:
    sides = math.sqrt(area * aspect), math.sqrt(area / aspect)
    return Size(*(multiple * max(round(side / multiple), 1) for side in sides))


@dataclass(frozen=True)
class ClassMeans:
    """Labels a patch by its cosine to the mean feature of each class."""

    centre: Tensor
    directions: Tensor
    """Features x classes, with a length that makes the cosines logits."""
    bias: Tensor

    @classmethod
    def fitted(cls, features: Tensor, beliefs: Tensor) -> "ClassMeans":
        """To the model's N x C `beliefs` about N patches. The surer half of each class counts."""
        centre = features.mean(0)
        unit, (confidence, labels) = F.normalize(features - centre), beliefs.max(1)
        counts = labels.bincount(minlength=beliefs.shape[1])
        means = features.new_zeros(len(counts), features.shape[1])
        for label in counts.nonzero().flatten():
            own = labels == label
            means[label] = unit[own & (confidence >= confidence[own].median())].mean(0)
        directions, bias = F.normalize(means).T, _SHARE_POWER * counts.log()
        # It is only as sharp as best explains the model's labels, whatever the encoder.
        every = max(len(labels) // _SHARPNESS_PATCHES, 1)
        cosines, wanted = unit[::every] @ directions, labels[::every]
        sharpness = min(
            _SHARPNESSES, key=lambda x: F.cross_entropy(x * cosines + bias, wanted).item()
        )
        return cls(centre, sharpness * directions, bias)

    def beliefs(self, features: Tensor, shape: Sequence[int]) -> Tensor:
        """From channels x rows x columns, to C x `shape`."""
        unit = F.normalize(features.permute(1, 2, 0) - self.centre, dim=2)
        logits = _stretched((unit @ self.directions).permute(2, 0, 1), shape)
        return (logits + self.bias[:, None, None]).softmax(0)


@dataclass(frozen=True, kw_only=True)
class FromModel:
    model: Checkpoint
    encoder: Encoder | None
    mirrors: bool
    """Whether a mirrored frame has the mirrored labels."""
    reshapes: bool
    """Whether the network takes other sizes than its own."""

    def learns_from(self) -> Iterable[bytes]:
        weights = (x for x in self.model.network.parameters() if x.ndim > 1)
        return [value.detach().cpu().numpy().tobytes() for value in weights]

    def _beliefs(self, picture: Picture) -> Tensor:
        """The model's mean probabilities, for the frame as it is, mirrored and not stretched."""
        network, size = self.model.network, self.model.size
        rgb = picture.read(size, network.resize_filter)
        answers = [network.answer(rgb)]
        if self.mirrors:
            answers.append(network.answer(rgb[:, ::-1].copy())[..., ::-1].copy())
        unstretched = _with_aspect(math.prod(size), picture.aspect, _SIDE_MULTIPLE)
        if self.reshapes and unstretched != size:
            answers.append(network.answer(picture.read(unstretched, network.resize_filter)))
        shape = [math.ceil(side / _STRIDE) for side in size.shape]
        return torch.stack([_on_grid(x, shape, network.align_corners) for x in answers]).mean(0)

    def _features(self, picture: Picture) -> Tensor:
        """Of the frame not stretched, as the encoder learnt from photographs."""
        assert self.encoder
        size = self.encoder.input_size(_with_aspect(FEWEST_PATCHES, picture.aspect).shape)
        return self.encoder.features(picture.read(size, "bilinear"))[0].cpu()

    def _patches(self, picture: Picture, features: Tensor, beliefs: Tensor) -> Tensor:
        """A row for each patch of the scene: its features, and then its beliefs."""
        rows = torch.cat([features, _stretched(beliefs, features.shape[1:])]).permute(1, 2, 0)
        scene = picture.scene((rows.shape[0], rows.shape[1]))
        return rows.flatten(0, 1) if scene is None else rows[torch.tensor(scene)]

    def logits(self, pictures: Sequence[Picture]) -> Iterator[Tensor]:
        helper = self.encoder.name if self.encoder else "no encoder"
        log.info(f"Guide: the model labels {len(pictures)} target frames, with {helper}")
        every = math.ceil(len(pictures) / _MOST_FITTED_FRAMES)
        with progress("Labelling", len(pictures)) as advance:
            if self.encoder is None:
                for picture in pictures:
                    yield _as_logits(self._beliefs(picture))
                    advance()
                return

            def look(picture: Picture) -> tuple[Tensor, Tensor]:
                seen = self._features(picture), self._beliefs(picture)
                advance()
                return seen

            early = {index: look(pictures[index]) for index in range(0, len(pictures), every)}
            rows = torch.cat([self._patches(pictures[index], *x) for index, x in early.items()])
            means = ClassMeans.fitted(*rows.tensor_split([-len(self.model.classes)], 1))
            for index, picture in enumerate(pictures):
                features, beliefs = early.pop(index) if index in early else look(picture)
                yield _as_logits((beliefs + means.beliefs(features, beliefs.shape[1:])) / 2)


def _on_grid(logits: Logits, shape: Sequence[int], align_corners: bool) -> Tensor:
    """Probabilities at the middles of `shape`'s cells."""
    maps = torch.tensor(logits)
    if align_corners:
        pixels = [side * _STRIDE for side in shape]
        maps = F.interpolate(maps[None], pixels, mode="bilinear", align_corners=True)[0]
    return _stretched(maps, shape).softmax(0)


def _as_logits(beliefs: Tensor) -> Tensor:
    return beliefs.clamp(min=1e-6).log()
