"""A `tensorrt` for the host driver: a plan is the ONNX file, which ONNX Runtime runs.

It lets the real back end, engine cache and graph capture run. It proves nothing about TensorRT.
"""

import ctypes
from types import SimpleNamespace as Namespace
from unittest.mock import Mock

import numpy as np
import onnx

from adventrt.export.parity import run_graph

__version__ = "10.3.0"
NetworkDefinitionCreationFlag, BuilderFlag = Namespace(STRONGLY_TYPED=1), Namespace(TF32=0)
IProgressMonitor = object
MAGIC = b"plan"
builds = []


class ILogger:
    ERROR, INTERNAL_ERROR = 1, 0


def in_stream_order(stream, function):
    """Queue a Python function on the host driver. The caller keeps the result alive."""
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: function())
    launch = ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc
    return lambda: launch(ctypes.c_void_p(stream), callback, None) == 0


def OnnxParser(network, logger):
    return Namespace(parse=lambda content: network.append(content) or True)


def Builder(logger):
    def build(network, config):
        builds.append(network[0])
        return MAGIC + network[0]

    config = Mock(create_timing_cache=lambda saved: Namespace(serialize=lambda: b"timings"))
    return Namespace(
        create_network=lambda flags: [],
        create_builder_config=lambda: config,
        build_serialized_network=build,
    )


def Runtime(logger):
    return Namespace(
        deserialize_cuda_engine=lambda plan: _Engine(plan) if plan.startswith(MAGIC) else None
    )


class _Engine:
    def __init__(self, plan):
        model = onnx.load_from_string(plan.removeprefix(MAGIC))
        self.network, self.addresses, self.launchers = run_graph(model, "tensorrt"), {}, {}
        self.shapes = {
            end.name: [dim.dim_value for dim in end.type.tensor_type.shape.dim]
            for end in (*model.graph.input, *model.graph.output)
        }
        self.get_tensor_shape = self.shapes.get

    def create_execution_context(self):
        return self

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return True

    def _view(self, name, kind):
        pointer = ctypes.cast(self.addresses[name], ctypes.POINTER(kind))
        return np.ctypeslib.as_array(pointer, self.shapes[name])[0]

    def _run(self):
        self._view("logits", ctypes.c_float)[:] = self.network(self._view("rgb", ctypes.c_uint8))

    def execute_async_v3(self, stream):
        return self.launchers.setdefault(stream, in_stream_order(stream, self._run))()
