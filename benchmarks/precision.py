"""What each precision costs the starter model in mIoU, calibrated on other frames than it scores.

FP16 and TensorRT's INT8 are computed on the CPU, with each layer's result rounded as on a GPU.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import onnx
from measuring import data, print_table

from adventrt.cpp_ops import resize
from adventrt.export import export
from adventrt.export.parity import run_graph
from adventrt.runtime import Predictor
from adventrt.runtime.bundle import ONNX, STARTER, STARTER_FP16, Bundle
from adventrt.runtime.compute.backends.openvino import has_bf16
from adventrt.train.data import open_masks
from adventrt.train.evaluation import score


def miou(bundle: Bundle, backend: str | None) -> float:
    """With no back end, in a GPU's arithmetic."""
    labelled, interface = open_masks(data("data/real-val")), bundle.interface
    if backend:
        with Predictor(bundle.path, device="cpu", backend=backend) as predictor:
            return 100 * score([predictor], labelled)["miou"]
    network = run_graph(onnx.load_from_string(bundle.read(ONNX)), bundle.target)

    def logits(rgb):
        return network(resize(rgb, interface.input_size.shape, interface.resize_filter))

    return 100 * score([SimpleNamespace(interface=interface, logits=logits)], labelled)["miou"]


if __name__ == "__main__":
    with TemporaryDirectory() as folder:

        def exported(name: str, **options) -> str:
            out = Path(folder, name)
            return export("starter", out=out, frames=data("data/real-train"), **options)["bundle"]

        for_cpu = exported("cpu", precision="int8")
        forms = [
            ("FP32", STARTER, "onnxruntime"),
            ("FP16, as shipped", STARTER_FP16, None),
            ("INT8 for TensorRT", exported("trt", precision="int8", trt=True), None),
            ("INT8 on ONNX Runtime", for_cpu, "onnxruntime"),
            ("INT8 on OpenVINO", for_cpu, "openvino"),
        ]
        if has_bf16():
            forms.append(("bf16 on OpenVINO", exported("bf16", precision="bf16"), "openvino"))
        rows, first = [], None
        for name, path, backend in forms:
            bundle = Bundle.open(path)
            found = miou(bundle, backend)
            first = first or found
            layers = ", ".join(f"{n} {kind}" for kind, n in bundle.receipt["layers"].items())
            rows.append((name, layers, f"{found:.2f}", f"{found - first:+.2f}"))
    header = ("Export", "Convolutions in the graph", "mIoU", "Change")
    print_table("Starter model on real-val", header, rows)
