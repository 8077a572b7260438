"""The guide when there is no source: the model's own labels, put right by the encoder's features.

The features correct the model only at the scale of a patch, as it alone sees thin things, and only
as far as it seems to be wrong.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ...runtime.console import log, progress
from ...runtime.frames import Logits, Rgb
from ..checkpoints import Checkpoint
from ..data.footage import Picture
from .class_means import ClassMeans
from .encoder import Encoder
from .maps import STRIDE, as_logits, in_scene, label_shape, stretched, with_aspect

_SIDE_MULTIPLE = 32
_PATCHES = 800
_MOST_FITTED_FRAMES = 200
_ERRORS_A_CHANGE = 2  # a mirror changes about half of the labels that a model has wrong
_MOST_SAY = 0.6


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
        return in_scene(maps, self.picture)

    @property
    def by_patch(self) -> Tensor:
        return stretched(self.beliefs, self.features.shape[1:])

    def disputed(self, means: ClassMeans) -> Tensor:
        second = means.second_opinion(self.features, self.beliefs)
        return second.max(0).indices != self.beliefs.max(0).indices

    def corrected(self, means: ClassMeans, say: float) -> Tensor:
        """Logits in which the model's detail stays, and its blurred part gives way."""
        shape = self.beliefs.shape[1:]
        blurred = stretched(self.by_patch, shape)
        second = means.second_opinion(self.features, blurred)
        return as_logits(self.beliefs) + say * (as_logits(second) - as_logits(blurred))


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
        shape = label_shape(size)

        def answer(rgb: Rgb) -> Tensor:
            return _on_grid(network.answer(rgb), shape, network.align_corners)

        rgb = picture.read(size, network.resize_filter)
        plain, mirrored = answer(rgb), answer(rgb[:, ::-1].copy()).flip(2)
        answers = [plain, mirrored] if self.mirrors else [plain]
        unstretched = with_aspect(math.prod(size), picture.aspect, _SIDE_MULTIPLE)
        if self.reshapes and unstretched != size:
            answers.append(answer(picture.read(unstretched, network.resize_filter)))
        return torch.stack(answers).mean(0), plain.max(0).indices != mirrored.max(0).indices

    def _look(self, encoder: Encoder, picture: Picture) -> _Look:
        rgb = picture.read(encoder.input_size(_PATCHES, picture.aspect), "bilinear")
        features = encoder.features(rgb)[-1].cpu()
        return _Look(*self._opinion(picture), features, picture)

    def logits(self, pictures: Sequence[Picture]) -> Iterator[Tensor]:
        log.info(f"Guide: the model labels {len(pictures)} target frames")
        with progress("Labelling", len(pictures)) as advance:
            if self.encoder is None:
                for picture in pictures:
                    yield as_logits(self._opinion(picture)[0])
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
        pixels = [side * STRIDE for side in shape]
        maps = F.interpolate(maps[None], pixels, mode="bilinear", align_corners=True)[0]
    return stretched(maps, shape).softmax(0)
