"""Run as a script, in front of one version's bindings: checks each TensorRT name that we use."""

import re
import sys

import tensorrt_bindings as trt

# By class: each method with the types that we pass it, and each property with None.
USED = {
    "Builder": {
        "__init__": ["ILogger"],
        "create_network": ["int"],
        "create_builder_config": [],
        "build_serialized_network": ["INetworkDefinition", "IBuilderConfig"],
    },
    "OnnxParser": {
        "__init__": ["INetworkDefinition", "ILogger"],
        "parse": ["buffer"],
        "get_error": ["int"],
        "num_errors": None,
    },
    "ParserError": {"desc": []},
    "IBuilderConfig": {
        "clear_flag": ["BuilderFlag"],
        "create_timing_cache": ["buffer"],
        "set_timing_cache": ["ITimingCache", "bool"],
        "progress_monitor": None,
    },
    "ITimingCache": {"serialize": []},
    "ILogger": {"__init__": [], "log": ["Severity", "str"], "ERROR": None, "INTERNAL_ERROR": None},
    "IProgressMonitor": {
        "__init__": [],
        "phase_start": ["str", "str", "int"],
        "step_complete": ["str", "int"],
        "phase_finish": ["str"],
    },
    "Runtime": {"__init__": ["ILogger"], "deserialize_cuda_engine": ["buffer"]},
    "ICudaEngine": {"get_tensor_shape": ["str"], "create_execution_context": []},
    "IExecutionContext": {"set_tensor_address": ["str", "int"], "execute_async_v3": ["int"]},
    "NetworkDefinitionCreationFlag": {"STRONGLY_TYPED": None},
    "BuilderFlag": {"TF32": None},
}


def accepts(signature, passed):
    parameters = re.split(r", (?=\w+: )", signature)[1:]
    fits = all(kind.lower() in p.lower() for kind, p in zip(passed, parameters, strict=False))
    return (
        fits and len(parameters) >= len(passed) and all("=" in p for p in parameters[len(passed) :])
    )


def problems():
    for owner, members in USED.items():
        for name, passed in members.items():
            member = getattr(getattr(trt, owner), name)
            signatures = re.findall(rf"{name}\((self.*)\) ->", member.__doc__ or "")
            if passed is not None and not any(accepts(found, passed) for found in signatures):
                yield f"{owner}.{name}{passed} fits none of {signatures}"


if __name__ == "__main__":
    print(trt.__version__, *USED, *(name for members in USED.values() for name in members))
    sys.exit("\n".join(problems()) or None)
