"""The guide when there is no source: the model's own labels, put right by the encoder's features.

In a new domain a model is right about most of each class and wrong about some of it. The mean
feature of all that it calls road is therefore still a road's, and the patches that it got wrong lie
nearer to their own class's mean. The features correct the model only at the scale of a patch, as it
alone sees thin things, and only as far as it seems to be wrong.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ...runtime.console import log, progress
from ...runtime.frames import Logits, Rgb, Size
from ..checkpoints import Checkpoint
from ..data.footage import Picture
from .encoder import FEWEST_PATCHES, Encoder

_STRIDE = 8  # of the labels, in the network's input
_SIDE_MULTIPLE = 32
_MOST_FITTED_FRAMES = 200
_SHARE_POWER = 0.5  # halfway from equal classes to the model's shares, which slight the rare ones
_SHRINKAGE = 0.8  # of the features' covariance, towards a sphere
_SHARPNESSES = [2 ** (power / 2) for power in range(2, 15)]
_SAMPLED_PATCHES = 20_000
_ERRORS_A_CHANGE = 2  # a mirror changes about half of the labels that a model has wrong
_MOST_SAY = 0.6
_LEAST_BELIEF = 1e-4


def _stretched(maps: Tensor, shape: Sequence[int]) -> Tensor:
    return F.interpolate(maps[None], list(shape), mode="bilinear", antialias=True)[0]


def _with_aspect(area: float, aspect: float, multiple: int = 1) -> Size:
    sides = math.sqrt(area * aspect), math.sqrt(area / aspect)
    return Size(*(multiple * max(round(side / multiple), 1) for side in sides))


@dataclass(frozen=True)
class ClassMeans:
    """Labels a patch by its distance from each class's mean feature: a linear discriminant."""

    centre: Tensor
    weights: Tensor
    """Features x classes."""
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

        every = max(len(labels) // _SAMPLED_PATCHES, 1)
        unit, labels = unit[::every], labels[::every]
        offsets = unit - means[labels]
        spread = offsets.T @ offsets / offsets.square().sum(0).mean().clamp(min=1e-6)
        weights = torch.linalg.solve(spread.lerp(torch.eye(len(spread)), _SHRINKAGE), means.T)
        bias, prior = -(means.T * weights).sum(0) / 2, _SHARE_POWER * counts.log()
        scores = unit @ weights + bias
        # The sharpness that best explains labels which are partly wrong is too low: double it.
        sharpness = 2 * min(
            _SHARPNESSES, key=lambda x: F.cross_entropy(x * scores + prior, labels).item()
        )
        return cls(centre, sharpness * weights, sharpness * bias + prior)

    def beliefs(self, features: Tensor, shape: Sequence[int]) -> Tensor:
        """From channels x rows x columns, to C x `shape`."""
        unit = F.normalize(features.permute(1, 2, 0) - self.centre, dim=2)
        logits = _stretched((unit @ self.weights).permute(2, 0, 1), shape)
        return (logits + self.bias[:, None, None]).softmax(0)


def say_of(unsteady: float, disputed: float) -> float:
    """How far the features are followed, from the labels that a mirror and that they would change.

    Where the model's errors explain no more than half of the disputed labels, as in its own domain,
    changing them would break as many as it mends.
    """
    mended = _ERRORS_A_CHANGE * unsteady / max(disputed, 1)
    return min(max(2 * mended - 1, 0), _MOST_SAY)


@dataclass(frozen=True)
class _Look:
    """At one picture."""

    beliefs: Tensor
    """C x H x W: the model's mean probabilities."""
    unsteady: Tensor
    """H x W: true where a mirror changes its label."""
    features: Tensor
    picture: Picture

    def in_scene(self, maps: Tensor) -> Tensor:
        """A row for each place of C x H x W maps that the camera does not mask."""
        rows = maps.permute(1, 2, 0)
        scene = self.picture.scene((rows.shape[0], rows.shape[1]))
        return rows.flatten(0, 1) if scene is None else rows[torch.tensor(scene)]

    @property
    def by_patch(self) -> Tensor:
        return _stretched(self.beliefs, self.features.shape[1:])

    def disputed(self, means: ClassMeans) -> Tensor:
        second = means.beliefs(self.features, self.beliefs.shape[1:])
        return second.max(0).indices != self.beliefs.max(0).indices

    def corrected(self, means: ClassMeans, say: float) -> Tensor:
        """Logits in which the model's detail stays, and its blurred part gives way."""
        shape = self.beliefs.shape[1:]
        second, blurred = means.beliefs(self.features, shape), _stretched(self.by_patch, shape)
        return _as_logits(self.beliefs) + say * (_as_logits(second) - _as_logits(blurred))


def _fitted(looks: Sequence[_Look]) -> tuple[ClassMeans, float]:
    """The classes' means, and their say."""
    features = torch.cat([look.in_scene(look.features) for look in looks])
    means = ClassMeans.fitted(features, torch.cat([x.in_scene(x.by_patch) for x in looks]))
    changes = [x.in_scene(torch.stack([x.unsteady, x.disputed(means)])) for x in looks]
    return means, say_of(*torch.cat(changes).sum(0).tolist())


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

    def _opinion(self, picture: Picture) -> tuple[Tensor, Tensor]:
        """Mean probabilities for the frame as it is, mirrored and not stretched; and `unsteady`."""
        network, size = self.model.network, self.model.size
        shape = [math.ceil(side / _STRIDE) for side in size.shape]

        def answer(rgb: Rgb) -> Tensor:
            return _on_grid(network.answer(rgb), shape, network.align_corners)

        rgb = picture.read(size, network.resize_filter)
        plain, mirrored = answer(rgb), answer(rgb[:, ::-1].copy()).flip(2)
        answers = [plain, mirrored] if self.mirrors else [plain]
        unstretched = _with_aspect(math.prod(size), picture.aspect, _SIDE_MULTIPLE)
        if self.reshapes and unstretched != size:
            answers.append(answer(picture.read(unstretched, network.resize_filter)))
        return torch.stack(answers).mean(0), plain.max(0).indices != mirrored.max(0).indices

    def _look(self, encoder: Encoder, picture: Picture) -> _Look:
        """The encoder sees the frame not stretched, as it learnt from photographs."""
        size = encoder.input_size(_with_aspect(FEWEST_PATCHES, picture.aspect).shape)
        features = encoder.features(picture.read(size, "bilinear"))[0].cpu()
        return _Look(*self._opinion(picture), features, picture)

    def logits(self, pictures: Sequence[Picture]) -> Iterator[Tensor]:
        log.info(f"Guide: the model labels {len(pictures)} target frames")
        with progress("Labelling", len(pictures)) as advance:
            if self.encoder is None:
                for picture in pictures:
                    yield _as_logits(self._opinion(picture)[0])
                    advance()
                return
            early = {}
            for index in range(0, len(pictures), math.ceil(len(pictures) / _MOST_FITTED_FRAMES)):
                early[index] = self._look(self.encoder, pictures[index])
                advance()
            means, say = _fitted(list(early.values()))
            log.info(f"Guide: {self.encoder.name} corrects them with a weight of {say:.2f}")
            for index, picture in enumerate(pictures):
                if index not in early:
                    early[index] = self._look(self.encoder, picture)
                    advance()
                yield early.pop(index).corrected(means, say)


def _on_grid(logits: Logits, shape: Sequence[int], align_corners: bool) -> Tensor:
    """Probabilities at the middles of `shape`'s cells."""
    maps = torch.tensor(logits)
    if align_corners:
        pixels = [side * _STRIDE for side in shape]
        maps = F.interpolate(maps[None], pixels, mode="bilinear", align_corners=True)[0]
    return _stretched(maps, shape).softmax(0)


def _as_logits(beliefs: Tensor) -> Tensor:
    return (beliefs + _LEAST_BELIEF).log()
