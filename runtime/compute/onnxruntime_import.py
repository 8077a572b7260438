"""The one way to import ONNX Runtime, which can abort the process on an Arm board.

Its Arm wheels for Python 3.10 take the cores from /sys/devices/system/cpu/present, and fail an
assertion while loading if one of those is offline, as in an Orin's lower power modes. There, a
temporary copy of the library is loaded, in which that path is the list of online cores.
"""

import platform
import sys
from functools import cache
from importlib import import_module
from importlib.metadata import distributions
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..errors import AdventrtError

_PRESENT = Path("/sys/devices/system/cpu/present")
_ONLINE = Path("/sys/devices/system/cpu/online")
_NATIVE = "onnxruntime.capi.onnxruntime_pybind11_state"
_MENDED_IN = (1, 32)


def release_of(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))


@cache
def import_onnxruntime() -> Any:
    """The `onnxruntime` package. Call this before importing any of its subpackages."""
    library = _library_that_aborts()
    if library and _NATIVE not in sys.modules:
        _load_for_online_cores(library)
    return import_module("onnxruntime")


def _library_that_aborts() -> Path | None:
    if platform.machine() != "aarch64" or not _ONLINE.exists():
        return None
    if _ONLINE.read_text() == _PRESENT.read_text():
        return None
    installed = next(iter(distributions(name="onnxruntime")), None)
    if installed is None or release_of(installed.version) >= _MENDED_IN:
        return None
    return next(Path(str(installed.locate_file("onnxruntime/capi"))).glob("*_pybind11_state*.so"))


def _load_for_online_cores(library: Path) -> None:
    online = _ONLINE.read_text().strip()
    if "," in online or not online.startswith("0"):  # it also needs them numbered with no gap
        raise AdventrtError(
            f"this ONNX Runtime aborts when only cores {online} are online; bring the others "
            "online (on a Jetson, `sudo nvpmodel -m 0`)"
        )
    old = bytes(_PRESENT)
    content = library.read_bytes().replace(old, bytes(_ONLINE).ljust(len(old), b"\0"))
    with TemporaryDirectory() as folder:
        for neighbour in library.parent.glob("lib*.so*"):  # it looks for these beside itself
            Path(folder, neighbour.name).symlink_to(neighbour)
        copy = Path(folder, library.name)
        copy.write_bytes(content)
        spec = spec_from_file_location(_NATIVE, copy)
        assert spec and spec.loader
        sys.modules[_NATIVE] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[_NATIVE])
