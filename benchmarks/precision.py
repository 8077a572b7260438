"""What each precision costs the starter model in mIoU, calibrated on other frames than it scores.

FP16 and TensorRT's INT8 are computed on the CPU, with each layer's result rounded as on a GPU.
"""

from tempfile import TemporaryDirectory
from types import SimpleNamespace

from measuring import data, print_table

from adventrt.cpp_ops import resize
from adventrt.export import export
from adventrt.export.members import Member
from adventrt.train.data.layouts import open_labelled
from adventrt.train.evaluation import score

EXPORTS = {
    "FP32": {},
    "FP16": {"trt": True},
    "INT8 for TensorRT": {"trt": True, "precision": "int8"},
    "INT8 for a CPU": {"precision": "int8"},
}


def miou(bundle: str) -> float:
    member = Member.open(bundle, None)
    network, interface = member.reference(), member.interface

    def logits(rgb):
        return network(resize(rgb, interface.input_size.shape, interface.resize_filter))

    model = SimpleNamespace(interface=interface, logits=logits)
    return 100 * score([model], open_labelled(data("data/real-val")))["miou"]


if __name__ == "__main__":
    rows, first = [], None
    for name, options in EXPORTS.items():
        with TemporaryDirectory() as out:
            receipt = export("starter", out=out, frames=data("data/real-train"), **options)[
                "receipt"
            ]
            found = miou(out)
        first = first or found
        layers = ", ".join(f"{count} {kind}" for kind, count in receipt["layers"].items())
        rows.append((name, layers, f"{found:.2f}", f"{found - first:+.2f}"))
    print_table("Starter model on real-val", ("Export", "Convolutions", "mIoU", "Change"), rows)
