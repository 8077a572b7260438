"""`infer`: sources in, folders of results out."""

from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from time import perf_counter
from typing import Any

from ..cpp_ops.arguments import INVALID_LABEL
from .boxes import MIN_SCORE
from .bundle import ONNX, SEGMENT, newest_bundle
from .console import log, progress
from .errors import AdventrtError
from .files import check_output, unused_path
from .interrupts import deferred_interrupts
from .outputs import CONTENTS, KINDS, OutputFolder
from .overlay import OverlayLayout
from .predictor import Predictor
from .sources import FRAMES, StrPath, open_source

OUTPUTS = Path("outputs")


def _kinds(save: str | Collection[str]) -> set[str]:
    names = save.split(",") if isinstance(save, str) else save
    kinds = {name.strip().lower() for name in names} - {"", "none"}
    if unknown := sorted(kinds - set(KINDS)):
        raise AdventrtError(
            f"unknown --save {unknown[0]!r}; choose from {', '.join(KINDS)}, or none"
        )
    return kinds


def _name_of(source: StrPath) -> str:
    path = Path(source).resolve() if Path(source).is_dir() else Path(source)
    return (path.name if path.is_dir() else path.stem).strip(".") or "source"


def _folders(sources: Sequence[StrPath], out: StrPath | None, overwrite: bool) -> list[Path]:
    """One folder a source, checked against earlier results and against the sources themselves."""
    names = list(map(_name_of, sources))
    root = Path(out) if out else unused_path(OUTPUTS, names[0] if len(names) == 1 else "batch")
    folders = [root]
    if len(names) > 1:
        if (root / FRAMES).exists():
            raise AdventrtError(f"{root} holds one source's results; choose another --out")
        taken: dict[str, Path] = {}
        for name in names:
            unique, copies = name, 1
            while unique.casefold() in taken:
                copies += 1
                unique = f"{name}-{copies}"
            taken[unique.casefold()] = root / unique
        folders = list(taken.values())
    for folder in folders:
        check_output(folder, CONTENTS, overwrite=overwrite)
    replaced = {folder.resolve() / name for folder in folders for name in CONTENTS}
    for source in sources:
        path = Path(source).resolve()
        if replaced.intersection([path, *path.parents]):
            raise AdventrtError(f"{source} would be overwritten; choose another --out")
    return folders


def write_results(
    predictor: Predictor,
    name: StrPath,
    path: Path,
    kinds: set[str],
    max_frames: int | None,
    interrupted: Callable[[], bool],
) -> dict[str, Any]:
    """One source into one folder, replacing the results in it. Returns its summary."""
    started, bundle = perf_counter(), predictor.bundle
    with closing(open_source(name)) as source:
        frames = islice(source.frames(keep_yuv=True), max_frames)
        first = next(frames)
        layout = OverlayLayout.of(bundle, first) if "video" in kinds else None
        output = OutputFolder(path, predictor, kinds, layout, source.rate)
        summary: dict[str, Any] = {
            "source": str(name),
            "out": str(path),
            "model": str(bundle),
            "model_sha256": bundle.sha256[ONNX],
            "classes": predictor.classes,
            "complete": False,
        }
        if detector := predictor.detector:
            summary |= {"detector": str(detector), "detector_sha256": detector.sha256[ONNX]}
        total = min(filter(None, (source.expected_frames, max_frames)), default=None)
        maps, count, invalid = bool(output.map_kinds), 0, 0
        if total == 1:  # a lone frame gets every thread
            results = (output.encode(predictor.process(f, layout)) for f in chain([first], frames))
        else:
            results = predictor.process_all(
                chain([first], frames), output.encode, layout, maps=maps
            )
        with (
            closing(output),
            closing(results),
            progress(source.path.name, total) as advance,
        ):
            output.summarise(summary)
            for encoded in results:
                output.write(encoded, still=first.file is not None and total == 1)
                count += 1
                no_boxes = detector is not None and encoded.result.boxes is None
                invalid += bool(no_boxes or encoded.result.label_shares[INVALID_LABEL])
                advance()
                if interrupted():
                    break
            else:
                summary["complete"] = True
    if invalid:
        log.warning(f"{name}: a network's output was not finite on {invalid} frames")
    seconds = perf_counter() - started
    summary |= {
        "frames": count,
        "seconds": seconds,
        "fps": count / seconds,
        "damage": source.damage,
    }
    output.summarise(summary)
    return summary | {"files": [name for name in CONTENTS if (path / name).exists()]}


def infer(
    *sources: StrPath,
    model: StrPath | None = None,
    detector: StrPath | None = None,
    min_score: float = MIN_SCORE,
    out: StrPath | None = None,
    save: str | Collection[str] = "video",
    max_frames: int | None = None,
    overwrite: bool = False,
    device: str = "auto",
    backend: str = "auto",
    threads: int | None = None,
) -> dict[str, Any]:
    """Run a model over videos, images or folders of images, and write the results.

    Ctrl-C or SIGTERM ends it after the frame in hand, with `interrupted` set in the report.
    """
    kinds = _kinds(save)
    if not sources or (max_frames is not None and max_frames < 1):
        raise AdventrtError("give at least one source, and a max_frames of at least 1")
    for source in sources:  # a bad last source should not cost the hours before it
        open_source(source).close()
    folders = _folders(sources, out, overwrite)
    done = []
    with Predictor(
        model or newest_bundle(),
        detector=detector,
        min_score=min_score,
        device=device,
        backend=backend,
        threads=threads,
    ) as predictor:
        if SEGMENT not in predictor.bundles and kinds & {"labels", "entropy"}:
            raise AdventrtError(
                f"{model} is a detector, with no maps to --save; give it as --detector"
            )
        log.info(f"Model: {predictor}")
        with deferred_interrupts() as interrupted:
            for source, folder in zip(sources, folders, strict=True):
                if not interrupted():
                    done.append(
                        write_results(predictor, source, folder, kinds, max_frames, interrupted)
                    )
    frames, seconds = (sum(summary[key] for summary in done) for key in ("frames", "seconds"))
    return {
        "model": str(predictor.bundle),
        "device": predictor.device,
        "backend": predictor.backend,
        "frames": frames,
        "fps": frames / seconds if seconds else 0.0,
        "interrupted": interrupted(),
        "sources": done,
    }
