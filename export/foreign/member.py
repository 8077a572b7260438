"""An ONNX file as a member of an export: cut to its smallest logits, and held to its own answer."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto

from ...runtime.bundle import Interface
from ...runtime.compute.backends.ort import open_session
from ...runtime.console import log
from ...runtime.errors import AdventrtError, reason
from ...runtime.frames import Logits, Rgb, Size
from ..comparing import expected_of
from ..gates import gate_for, misses
from ..graphs import opset_of, tidied
from ..half import has_half
from ..members import Source
from ..parity import Network, run_graph
from ..samples import Samples
from .description import Description
from .feeding import Feed, possible_feeds, taking_rgb
from .reading import in_our_opset, read_model, simplified, with_output
from .scores import Kind, as_logits, layouts_of
from .tail import Cut, Tail

_RUN_AS_THEY_ARE = range(7, 23)  # the opsets that every ONNX Runtime which we allow can load
_TIE_BREAK = np.float32(1e-3)


class OnnxMember:
    notice = arch = ""

    def __init__(self, path: Path, described: Description, size: Size | None) -> None:
        self.name, classes = str(path), described.class_names()
        with self._refusing():
            model = read_model(path)
            feeds = possible_feeds(model, described, size)
            as_it_is = opset_of(model) in _RUN_AS_THEY_ARE
            self._session = open_session(
                (model if as_it_is else in_our_opset(model)).SerializeToString()
            )
            self._feed, outputs = self._first_that_runs(feeds)
            self._output = _chosen_output(outputs, described.output, len(classes), self._feed.size)
            self._model = with_output(model, self._output)
        self.interface = Interface(
            classes=classes,
            input_size=self._feed.size,
            resize_filter=described.resize_filter(),
            align_corners=False,
        )

    def baseline(self) -> None:
        """A file has none."""

    def source(self, samples: Samples) -> Source:
        """With the smallest logits that pass the gate against the file itself."""
        with self._refusing():
            as_planes = replace(
                self._feed, channels_last=False, batch=1, element_type=TensorProto.FLOAT
            )
            probes = [as_planes.array(x.rgb) for x in (samples.check[0], samples.extremes[-1])]
            tail = Tail(simplified(self._model, self._feed), len(self.interface.classes), probes)
            # On generated scenes, a cut that only comes close could pass by luck.
            cuts = [cut for cut in tail.cuts() if cut.exact or samples.real]
            for cut in cuts:
                source = self._source_at(cut, tail, cuts[-1])
                check = expected_of(
                    source.network, samples.check, source.interface, source.output_shape
                ).compare(run_graph(source.graph, "any"))
                if not (missed := misses(check, gate_for(source.interface.task, source.rounds_to))):
                    return source
                log.info(f"Not cut at {_described(cut)}: {'; '.join(missed)}")
            raise AdventrtError(
                f"no logits in it give its own answer ({'; '.join(missed)}); "
                "export it up to its logits"
            )

    def _source_at(self, cut: Cut, tail: Tail, fullest: Cut) -> Source:
        original, shape = self._original(tail, fullest), tail.output_layout().shape
        unchecked = {}
        if cut.fading is not None and cut.fading.shape == shape:
            faded, fading = original, cut.fading

            def original(rgb: Rgb) -> Logits:
                return np.asarray(faded(rgb) / fading, np.float32)

            unchecked["border"] = (
                "entropy at the border, where the file's transposed convolution fades its logits "
                "and the bundle does not"
            )
        corners = "aligned" if cut.align_corners else "not aligned"
        note = f"Its output {self._output!r} is read from {_described(cut)}, with corners {corners}"
        return Source(
            graph=self._graph_at(cut, tail),
            interface=replace(self.interface, align_corners=cut.align_corners),
            network=original,
            output_shape=shape if cut.upsamplings else self.interface.input_size.shape,
            rounds_to="fp16" if has_half(self._model) else "fp32",
            unchecked=unchecked,
            notes={Path(self.name).name: note},
        )

    def _graph_at(self, cut: Cut, tail: Tail) -> ModelProto:
        return tidied(taking_rgb(tail.ending_at(cut), self._feed))

    def _original(self, tail: Tail, fullest: Cut) -> Network:
        """The file's own answer, as logits of its output's size."""
        layout, kind = tail.output_layout(), tail.stages[-1].kind
        if kind != Kind.LABELS:
            return lambda rgb: as_logits(self._own_output(rgb), layout, kind)
        scores = run_graph(self._graph_at(fullest, tail), "any")

        def with_its_labels(rgb: Rgb) -> Logits:
            """Labels have no entropy, so that comes from the scores that they were read from."""
            logits = scores(rgb)
            labels = self._own_output(rgb).reshape(1, *layout.shape).astype(np.intp)
            highest = logits.max(0, keepdims=True) + _TIE_BREAK * (labels != logits.argmax(0))
            np.put_along_axis(logits, labels.clip(0, len(logits) - 1), highest, 0)
            return logits

        return with_its_labels

    def _own_output(self, rgb: Rgb) -> NDArray[Any]:
        (values,) = self._session.run([self._output], {self._feed.name: self._feed.array(rgb)})
        return np.asarray(values[:1] if self._feed.batch not in (None, 1) else values)

    def _first_that_runs(self, feeds: list[Feed]) -> tuple[Feed, dict[str, Any]]:
        """And by name, all that the model gives for one frame."""
        names = [output.name for output in self._session.get_outputs()]
        for feed in feeds:
            grey = np.full((*feed.size.shape, 3), 128, np.uint8)
            try:
                values = self._session.run(None, {feed.name: feed.array(grey)})
            except Exception as error:  # its errors share no other base
                cause = reason(error)
            else:
                return feed, dict(zip(names, values, strict=True))
        raise AdventrtError(
            f"it does not run on a picture of {feeds[0].size} ({cause}); "
            "if it takes any size, try a --size whose sides are multiples of 32"
        )

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        """Name the file in each refusal, and make one of whatever a library finds wrong with it."""
        try:
            yield
        except AdventrtError as error:
            raise AdventrtError(f"{self.name}: {error}") from error
        except Exception as error:  # the errors of ONNX and its runtime share no other base
            raise AdventrtError(
                f"{self.name}: its graph is not supported ({type(error).__name__}: "
                f"{reason(error)}); export it again, with standard operators and a batch of one"
            ) from error


def _described(cut: Cut) -> str:
    height, width = cut.layout.shape
    return f"{cut.stage.kind.value} of {width}x{height}"


def _chosen_output(
    outputs: dict[str, Any], asked: str | int | None, classes: int, size: Size
) -> str:
    listed = ", ".join(f"{name} {list(getattr(x, 'shape', ()))}" for name, x in outputs.items())
    if asked is not None:
        if asked not in outputs:
            raise AdventrtError(f"it has no output {asked!r}; give --output one of {listed}")
        return str(asked)

    def could_be_it(values: Any) -> bool:
        layouts = layouts_of(getattr(values, "shape", ()), size.shape)
        return any(layout.channels in (1, classes) for layout in layouts)

    fitting = [name for name, x in outputs.items() if len(outputs) == 1 or could_be_it(x)]
    if len(fitting) != 1:
        raise AdventrtError(f"it has {len(outputs)} outputs; give --output one of {listed}")
    return fitting[0]
