"""The forms that a bundle can take, and which of them a request and this machine call for."""

from dataclasses import dataclass
from importlib.util import find_spec

from ..cpp_ops.device import DeviceError, has_driver, open_device
from ..runtime.compute.backends.openvino import has_bf16
from ..runtime.compute.engine_builder import RTX, import_tensorrt
from ..runtime.console import log
from ..runtime.errors import AdventrtError
from ..runtime.predictor import parse_device
from .request import AUTO, Request

ONNXRUNTIME, OPENVINO, TENSORRT = "onnxruntime", "openvino", "tensorrt"


@dataclass(frozen=True)
class Variant:
    precision: str
    target: str
    """What the graph is laid out for: "any", "cpu" or "tensorrt"."""
    backend: str
    gpu: str | None = None
    """The GPU that its engine is for. With none, TensorRT-RTX builds a portable one."""
    recorded: bool = True
    """Whether the bundle names the back end, for `infer` to follow."""

    def __str__(self) -> str:
        return f"{self.precision} on {self.backend}"


def variants_for(request: Request, device: str) -> list[Variant]:
    """The one that was asked for; or for `--precision auto`, all that can be timed here."""
    if request.precision != AUTO:
        return [_asked_for(request, device)]
    if gpu := _gpu_to_time(request, device):
        variants = [Variant(x, TENSORRT, TENSORRT, gpu) for x in ("fp32", "fp16", "int8")]
    else:
        variants = [Variant("fp32", "any", ONNXRUNTIME), Variant("int8", "cpu", ONNXRUNTIME)]
        if find_spec(OPENVINO):
            variants += [Variant("fp32", "any", OPENVINO), Variant("int8", "cpu", OPENVINO)]
            if has_bf16():
                variants.append(Variant("bf16", "any", OPENVINO))
        else:
            log.info("OpenVINO is not tried, and is often faster; it is the [openvino] extra")
    return [x for x in variants if not (request.torch and x.precision == "int8")]


def check_bf16() -> None:
    if not has_bf16():
        raise AdventrtError(
            "this processor has no bf16, so that cannot be checked here; export on the machine "
            "that will run it, or use --precision auto"
        )


def _asked_for(request: Request, device: str) -> Variant:
    precision, kept = request.precision, request.kept
    if request.trt:
        target = kept.target if kept else TENSORRT
        return Variant(precision, target, TENSORRT, _engine_gpu(device), recorded=False)
    if precision == "bf16":
        if not kept:
            check_bf16()
        return Variant(precision, "any", OPENVINO)
    own = request.bundle
    if own and own.precision == precision and own.backend in (ONNXRUNTIME, OPENVINO):
        return Variant(precision, own.target, own.backend)
    target = "cpu" if precision == "int8" else "any"
    return Variant(precision, kept.target if kept else target, ONNXRUNTIME, recorded=False)


def _gpu_to_time(request: Request, device: str) -> str | None:
    kind, ordinal = parse_device(device)
    required = request.trt or kind == "cuda"
    if not required and (kind == "cpu" or not has_driver()):
        return None
    try:
        import_tensorrt()
        return _reached(kind, ordinal)
    except (AdventrtError, DeviceError) as error:
        if required:
            raise AdventrtError(
                f"--precision auto cannot time TensorRT here ({error}); export without it, copy "
                "the bundle to the GPU's machine and run this command on it there"
            ) from error
        log.warning(f"Choosing for the CPU, as TensorRT cannot be timed here: {error}")
        return None


def _engine_gpu(device: str) -> str | None:
    trt, (kind, ordinal) = import_tensorrt(), parse_device(device)
    try:
        return _reached(kind, ordinal)
    except DeviceError as error:
        if kind != "cuda" and trt.__name__ == RTX:
            return None
        raise AdventrtError(
            f"--trt cannot reach a GPU ({error}); export without --trt, copy the bundle to the "
            "GPU's machine and run `adventrt export BUNDLE --trt` there"
        ) from error


def _reached(kind: str, ordinal: int) -> str:
    if kind == "cpu":
        raise DeviceError("--device is cpu")
    open_device(ordinal).close()
    return f"cuda:{ordinal}"
