"""What a source's results are made from, which tells whether they need making again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..bundle import DETECT, ONNX, STARTER, Bundle, sha256
from ..camera import Camera
from ..files import StrPath
from ..media.addresses import absolute_name, shown
from ..media.sources import stamp_of
from .options import ModelSettings, Options


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """What one source's results are made from. The fields are keys of `summary.json`."""

    source: str
    """Its name with no password."""
    source_path: str | None
    """None for a live source."""
    source_stamp: str | None
    """None for a source that cannot be read twice."""
    model: str
    model_path: str
    model_sha256: str
    fitted_sha256: str | None = None
    """Of the model's interface, calibration and baseline."""
    classes: list[str]
    options: dict[str, Any]
    """Those that change what is written."""
    detector: str | None = None
    detector_sha256: str | None = None
    camera: str | None = None
    camera_sha256: str | None = None

    @property
    def identity(self) -> str:
        """What tells this source from the others, wherever the command is typed."""
        return self.source_path or self.source

    @property
    def model_hashes(self) -> tuple[str | None, ...]:
        """Together they change whenever the models' answers or alarms could."""
        return self.model_sha256, self.fitted_sha256, self.detector_sha256

    def gives_the_same_as(self, other: "Provenance") -> bool:
        ours, theirs = (
            (x.source_path, x.source_stamp, x.model_hashes, x.options, x.camera_sha256)
            for x in (self, other)
        )
        return self.source_stamp is not None and ours == theirs


def portable_name(bundle: Bundle) -> str:
    """A name that opens it from any folder, and under another installation."""
    return "starter" if bundle.path == STARTER else str(bundle.path.absolute())


def _deciding_options(settings: ModelSettings, options: Options) -> dict[str, Any]:
    chosen: dict[str, Any] = {
        "save": sorted(options.save),
        "max_frames": options.max_frames,
        "segment": options.segment,
        "min_score": settings.min_score,
        "unknown": settings.unknown,
    }
    # Only when set, so that a batch whose summaries lack them goes on.
    if settings.smooth:
        chosen["smooth"] = True
    if settings.every > 1:
        chosen["every"] = settings.every
    return chosen


def provenances_of(
    names: Sequence[StrPath],
    cameras: Sequence[Camera | None],
    bundles: dict[str, Bundle],
    settings: ModelSettings,
    options: Options,
) -> list[Provenance]:
    bundle, detector = next(iter(bundles.values())), bundles.get(DETECT)
    fitted = bundle.interface, bundle.calibration, bundle.baseline and bundle.baseline.content()
    fitted_sha256 = sha256(ascii(fitted).encode())
    return [
        Provenance(
            source=shown(name),
            source_path=absolute_name(name),
            source_stamp=stamp_of(name),
            model=str(bundle),
            model_path=portable_name(bundle),
            model_sha256=bundle.sha256[ONNX],
            fitted_sha256=fitted_sha256,
            classes=list(bundle.interface.classes),
            options=_deciding_options(settings, options),
            detector=str(detector) if detector else None,
            detector_sha256=detector.sha256[ONNX] if detector else None,
            camera=str(camera.path) if camera else None,
            camera_sha256=camera.sha256 if camera else None,
        )
        for name, camera in zip(names, cameras, strict=True)
    ]
