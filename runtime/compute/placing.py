"""Choosing the device and back end: the best that work, or those that were asked for."""

import os
from contextlib import ExitStack, closing
from dataclasses import dataclass
from shlex import quote

from ...cpp_ops.cpu import usable_cores
from ...cpp_ops.device import Device, DeviceError, has_driver, open_device
from ..bundle import STARTER, STARTER_FP16, Bundle
from ..console import log
from ..errors import AdventrtError
from .backends import BACKENDS, DEFAULT_ON_CPU, load_backend
from .cpu_stages import CpuStages
from .stages import Stages


@dataclass(frozen=True)
class Wish:
    """What the user asked for."""

    kind: str
    """auto, cpu or cuda."""
    ordinal: int
    backend: str
    threads: int | None


@dataclass(frozen=True)
class Placement:
    stages: Stages
    backend: str
    bundles: dict[str, Bundle]
    """By task: those that run. On a GPU, the starter model's FP16 twin stands in for it."""

    def precision_of(self, bundle: Bundle) -> str:
        """bf16 is not in a graph, so it holds only on the back end and processor that have it."""
        if bundle.precision != "bf16":
            return bundle.precision
        if self.backend != "openvino":
            return "fp32"
        from .backends.openvino import has_bf16

        return "bf16" if has_bf16() else "fp32"


def place(bundles: dict[str, Bundle], wish: Wish, owner: ExitStack) -> Placement:
    """Load `bundles`, which are by task. `owner` releases them."""
    if wish.backend != "auto" and wish.backend not in BACKENDS:
        raise AdventrtError(
            f"unknown back end {wish.backend!r}; choose auto, {', '.join(BACKENDS)}"
        )
    placement = _on_gpu_if_due(bundles, wish, owner) or _on_cpu(bundles, wish, owner)
    for bundle in placement.bundles.values():
        if (precision := placement.precision_of(bundle)) != bundle.precision:
            log.info(
                f"{bundle.path} runs in {precision} here: {bundle.precision} needs OpenVINO, "
                "on a processor that has it"
            )
    return placement


def _on_gpu_if_due(bundles: dict[str, Bundle], wish: Wish, owner: ExitStack) -> Placement | None:
    asked = BACKENDS.get(wish.backend)
    needed = wish.kind == "cuda" or (wish.kind == "auto" and asked and not asked.on_cpu)
    suited = any(x.target != "cpu" for x in bundles.values()) and (not asked or asked.on_gpu)
    if not (needed or (wish.kind == "auto" and suited and has_driver())):
        return None
    try:
        with ExitStack() as ours:
            device = ours.enter_context(closing(open_device(wish.ordinal)))
            placement = _on_gpu(bundles, device, wish.backend, ours)
            owner.callback(_close_unless_forked, ours.pop_all(), os.getpid())
            return placement
    except (AdventrtError, DeviceError) as error:
        if needed:
            raise AdventrtError(
                f"cannot run on the GPU: {error}; `adventrt doctor` lists the fixes"
            ) from error
        log.warning(f"Not using the GPU: {error}")
        return None


def _close_unless_forked(owned: ExitStack, process: int) -> None:
    if os.getpid() == process:
        owned.close()


def _on_gpu(
    bundles: dict[str, Bundle], device: Device, backend: str, owner: ExitStack
) -> Placement:
    from .gpu_stages import GpuStages

    bundles = {
        task: Bundle.open(STARTER_FP16) if bundle.path == STARTER else bundle
        for task, bundle in bundles.items()
    }
    able = [name for name, row in BACKENDS.items() if row.on_gpu]
    if backend not in ("auto", *able):
        raise AdventrtError(f"{backend} is for a CPU; leave out --backend or --device")
    problems: list[str] = []
    for name in able if backend == "auto" else [backend]:
        try:
            stages = GpuStages(bundles, device, load_backend(name).on_gpu)
        except AdventrtError as error:
            problems.append(f"{name}: {error}")
            continue
        owner.callback(stages.close)
        _say_passed_over(problems)
        for bundle in bundles.values():
            if bundle.precision in ("fp32", "bf16"):
                log.info(
                    f"{bundle.path} runs in FP32; for checked FP16, which is faster: "
                    f"adventrt export {quote(str(bundle.path))} --trt --frames FOOTAGE"
                )
        return Placement(stages, name, bundles)
    raise AdventrtError("; ".join(problems))


def _on_cpu(bundles: dict[str, Bundle], wish: Wish, owner: ExitStack) -> Placement:
    """`auto` tries the back end that the bundles were exported for, and then the default."""
    if wish.backend != "auto":
        if not BACKENDS[wish.backend].on_cpu:
            raise AdventrtError(f"{wish.backend} needs a GPU; leave out --backend or --device")
        names = [wish.backend]
    else:
        chosen = [x.backend for x in bundles.values() if x.backend in BACKENDS]
        names = list(dict.fromkeys([*(x for x in chosen if BACKENDS[x].on_cpu), DEFAULT_ON_CPU]))
    problems: list[str] = []
    for name in names:
        try:
            stages = CpuStages(bundles, load_backend(name).on_cpu, wish.threads or usable_cores())
            break
        except AdventrtError as error:
            if name == names[-1]:
                raise
            problems.append(f"{name}: {error}")
    owner.callback(stages.close)
    _say_passed_over(problems)
    return Placement(stages, name, bundles)


def _say_passed_over(problems: list[str]) -> None:
    for problem in problems:
        log.info(f"Passed over {problem}")
