"""`--precision auto`: time each variant as a stream runs it, and keep the fastest that passes."""

import math
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from itertools import cycle, islice
from time import perf_counter

from ..cpp_ops.device import DeviceError
from ..runtime.console import log, progress
from ..runtime.errors import AdventrtError
from ..runtime.frames import Frame
from ..runtime.predictor import Predictor
from .drafts import Draft, Drafter
from .precision import Lowering
from .receipt import GateError, Trial
from .samples import Sample
from .variants import Variant

_ROUNDS = 5
_ROUND_SECONDS = 0.3
_FEWEST_FRAMES, _MOST_FRAMES = 4, 200  # in a round; a stream has up to four in flight


@dataclass
class _Entrant:
    variant: Variant
    lowering: Lowering
    draft: Draft | None = None
    """None once it is out."""
    ms: float | None = None
    outcome: str = "slower"

    def drop(self, error: Exception) -> None:
        self.draft = None
        self.outcome = error.cause if isinstance(error, GateError) else str(error)
        log.info(f"Not {self.variant}: {self.outcome}")


def fastest(drafter: Drafter, variants: Sequence[Variant]) -> Draft:
    """A checked draft, with the trials in its receipt.

    Finding the layers that INT8 harms takes longer than all the rest. So a CPU's INT8 is first
    timed with every layer quantised, and that search is made only if it then leads.
    """
    lowerings = {variant.precision: drafter.lowering(variant) for variant in variants}
    entrants = [_Entrant(variant, lowerings[variant.precision]) for variant in variants]
    for entrant in entrants:
        _enter(entrant, drafter, hopeful=entrant.variant.target == "cpu")
    _time(entrants, drafter.samples.check)
    while running := [entrant for entrant in entrants if entrant.draft]:
        leader = min(running, key=lambda entrant: entrant.ms or math.inf)
        assert leader.draft
        try:
            if _was_hopeful(leader):
                for entrant in running:
                    if entrant.lowering is leader.lowering:
                        _enter(entrant, drafter, hopeful=False)
                _time(entrants, drafter.samples.check)
                continue
            drafter.check(leader.draft)
        except GateError as error:
            leader.drop(error)
            continue
        leader.outcome = "chosen"
        leader.draft.receipt.trials = [asdict(_trial_of(entrant)) for entrant in entrants]
        log.info(f"Chose {leader.variant}, at {leader.ms:.1f} ms a frame")
        return leader.draft
    causes = "; ".join(f"{entrant.variant}: {entrant.outcome}" for entrant in entrants)
    raise AdventrtError(f"no precision of this model works here ({causes}). Nothing was written")


def _was_hopeful(entrant: _Entrant) -> bool:
    """Whether it was timed with layers in INT8 that cannot stay so."""
    assert entrant.draft
    return entrant.variant.target == "cpu" and entrant.draft.model is not entrant.lowering.fitted


def _enter(entrant: _Entrant, drafter: Drafter, *, hopeful: bool) -> None:
    try:
        model = entrant.lowering.wholly_int8 if hopeful else entrant.lowering.fitted
        entrant.draft = drafter.draft(entrant.variant, model)
    except (AdventrtError, DeviceError) as error:
        entrant.drop(error)


def _trial_of(entrant: _Entrant) -> Trial:
    ms = None if entrant.ms is None else round(entrant.ms, 2)
    return Trial(entrant.variant.precision, entrant.variant.backend, ms, entrant.outcome)


def _time(entrants: Sequence[_Entrant], samples: Sequence[Sample]) -> None:
    """They take turns and keep their best, so that other work on the machine favours none."""
    with ExitStack() as owner:
        timed = []
        for entrant in entrants:
            if entrant.draft is None:
                continue
            try:
                predictor = owner.enter_context(entrant.draft.predictor())
                _ms_a_frame(predictor, samples, _FEWEST_FRAMES)  # the first frames set things up
            except (AdventrtError, DeviceError) as error:
                entrant.drop(error)
                continue
            entrant.ms = _ms_a_frame(predictor, samples, _FEWEST_FRAMES)
            affordable = int(1e3 * _ROUND_SECONDS / entrant.ms) // _FEWEST_FRAMES * _FEWEST_FRAMES
            timed.append((entrant, predictor, min(max(affordable, _FEWEST_FRAMES), _MOST_FRAMES)))
        with progress("Timing", _ROUNDS * len(timed)) as advance:
            for entrant, predictor, count in timed * _ROUNDS:
                entrant.ms = min(entrant.ms or math.inf, _ms_a_frame(predictor, samples, count))
                advance()


def _ms_a_frame(predictor: Predictor, samples: Sequence[Sample], count: int) -> float:
    frames = (Frame(x.rgb, index) for index, x in enumerate(islice(cycle(samples), count)))
    started = perf_counter()
    with closing(predictor.process_all(frames, lambda result: result.index)) as results:
        deque(results, maxlen=0)
    return 1e3 * (perf_counter() - started) / count
