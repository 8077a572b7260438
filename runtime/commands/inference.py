"""`infer`: sources in, folders of results out, side by side on one loaded model."""

from collections.abc import Collection, Sequence
from importlib.util import find_spec
from typing import Any, TextIO

from ..bundle import SEGMENT, Bundle, newest_bundle
from ..camera import Camera, cameras_for
from ..compute.boxes import MIN_SCORE
from ..console import log
from ..errors import AdventrtError
from ..files import StrPath
from ..interrupts import terminate_as_interrupt
from ..media.addresses import aliases_of, is_live, path_and_part
from ..media.sources import is_video, sources_in
from ..predictor import open_models
from ..result_files import MAPS
from ..results.index_page import write_index
from ..results.options import ModelSettings, Options
from ..results.output_folders import placed
from ..results.provenance import provenances_of
from ..results.recording import Job
from ..results.sinks import kinds_in, parse_save
from .side_by_side import Run, record_here

Cameras = StrPath | Camera | Sequence[StrPath | Camera] | None


def infer(
    *sources: StrPath,
    model: StrPath | None = None,
    detector: StrPath | None = None,
    min_score: float = MIN_SCORE,
    unknown: bool = False,
    smooth: bool = False,
    every: int = 1,
    camera: Cameras = None,
    topic: str | Sequence[str] = (),
    out: StrPath | None = None,
    save: str | Collection[str] | None = None,
    max_frames: int | None = None,
    segment: float | None = None,
    patience: float | None = None,
    jsonl: TextIO | None = None,
    show: bool = False,
    port: int | None = None,
    software_codecs: bool = False,
    ray: str | None = None,
    overwrite: bool = False,
    device: str = "auto",
    backend: str = "auto",
    threads: int | None = None,
) -> dict[str, Any]:
    """Run a model over videos, images, folders, ROS bags or live sources, and write the results.

        report = infer("drive.mp4", out="results", save="video,labels")
        report["frames"], report["sources"][0]["files"]

    model: a bundle, or `starter`. By default the newest segmenter under bundles/, or the starter.
    detector: a detector's bundle, to run beside the segmenter.
    min_score: the lowest score of a box.
    unknown: give the label 255 to pixels whose entropy is above the calibrated threshold.
    smooth: blend in earlier frames' logits, so that labels hold still.
    every: run the segmenter on one frame in this many, and carry its logits between.
    camera: a camera's TOML profile, as "FILE" or "SOURCE=FILE"; or several of them.
    topic: a bag's image topic to read, or several. By default, every one.
    out: the folder, with a subfolder for each of several sources. By default a new one in outputs/.
    save: any of video, labels, entropy, bag and report; or none. By default, video.
    max_frames: stop each source after this many.
    segment: cut the output into folders of this many seconds.
    patience: the seconds to wait for a silent live source, or for a Ray cluster to add a machine.
    jsonl: a stream that gets each frame's line as well.
    show: serve a live view on 127.0.0.1.
    port: the live view's; 8420 by default.
    software_codecs: use no hardware decoder or encoder.
    ray: the address of a Ray cluster to spread the sources over.
    overwrite: replace earlier results, but never a file that someone changed or live segments.
    device: auto, cpu, cuda or cuda:N.
    backend: auto, tensorrt, onnxruntime, openvino or torch.
    threads: CPU threads. By default every core, and with `ray` one for each source.

    Ctrl-C or SIGTERM ends it after the frames in hand, with `interrupted` set in the report. A lone
    source's failure is raised; of several, those that failed are listed in `failed`, and `index`
    names a page that links them all.
    """
    if not sources:
        raise AdventrtError("give at least one source")
    names = sources_in(sources, topic)
    if ray is not None and (show or jsonl or any(map(is_live, names))):
        raise AdventrtError("--ray works on files; leave out live sources, --show and --jsonl")
    settings = ModelSettings(
        model=model or newest_bundle(),
        detector=detector,
        min_score=min_score,
        unknown=unknown,
        smooth=smooth,
        every=every,
        device=device,
        backend=backend,
        threads=threads,
    )
    options = Options(
        save=_kinds_to_save(save, names, show),
        max_frames=max_frames,
        segment=segment,
        patience=patience,
        jsonl=jsonl,
        show=show,
        port=port,
        software_codecs=software_codecs,
        overwrite=overwrite,
        batch=_is_batch(sources, names),
    )
    with terminate_as_interrupt():
        return _run(names, camera, out, ray, settings, options)


def _kinds_to_save(
    save: str | Collection[str] | None, names: Sequence[StrPath], show: bool
) -> frozenset[str]:
    """Images and bags need no PyAV, unless their overlay is asked for."""
    chosen = parse_save("video" if save is None else save)
    if find_spec("av") is None:
        wants_overlay = show or (save is not None and any(x.draws for x in kinds_in(chosen)))
        if wants_overlay or any(map(is_video, names)):
            raise AdventrtError(
                "reading a video or drawing the overlay needs PyAV, which is not installed; "
                "run `pip install av`, or give images and --save labels"
            )
        if save is None:
            log.warning("No overlay video, as PyAV is not installed; --save labels keeps the maps")
            return frozenset()
    for kind in kinds_in(chosen):
        kind.load()  # so that a missing library shows before any work
    return chosen


def _is_batch(given: Sequence[StrPath], names: Sequence[StrPath]) -> bool:
    """A folder of videos is one even with a single video in it, as more may come."""
    return len(names) > 1 or path_and_part(names[0])[0] != path_and_part(given[0])[0]


def _bundles(settings: ModelSettings, options: Options) -> dict[str, Bundle]:
    bundles = open_models(settings.model, settings.detector, unknown=settings.unknown)
    if SEGMENT not in bundles and options.save.intersection(MAPS):
        raise AdventrtError(
            f"{settings.model} is a detector, with no maps to --save; give it as --detector"
        )
    return bundles


def _run(
    names: Sequence[StrPath],
    camera: Cameras,
    out: StrPath | None,
    ray: str | None,
    settings: ModelSettings,
    options: Options,
) -> dict[str, Any]:
    bundles = _bundles(settings, options)
    cameras = cameras_for(camera, [aliases_of(name) for name in names])
    provenances = provenances_of(names, cameras, bundles, settings, options)
    with placed(provenances, out, options) as summaries:
        jobs = [Job(*each) for each in zip(names, summaries, cameras, strict=True)]
        pending = [job for job in jobs if not job.summary.outcome.skipped]
        if ray is None:
            run = record_here(pending, settings, options)
        else:
            from .fleet import record_on_ray

            log.info(f"Model: {' + '.join(map(str, bundles.values()))}")
            run = record_on_ray(ray, pending, bundles, settings, options)
        index = write_index(summaries) if options.batch else None
    return _report(jobs, run) | ({"index": str(index)} if index else {})


def _report(jobs: Sequence[Job], run: Run) -> dict[str, Any]:
    summaries = [job.summary for job in jobs]
    frames = sum(x.outcome.frames for x in summaries if not x.outcome.skipped)
    return {
        "model": summaries[0].provenance.model,
        **run.machine,
        "frames": frames,
        "fps": frames / run.seconds,
        "interrupted": run.interrupted,
        "failed": [x.provenance.source for x in summaries if x.outcome.error is not None],
        "sources": [summary.content() for summary in summaries],
    }
