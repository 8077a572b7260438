"""A frame to its boxes with SSD-300 on VGG-16, beside torchvision's.

Both have ImageNet's VGG-16 under untrained heads, shifted so that a few dozen boxes come out.
"""

import statistics
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from measuring import THREADS, data, median_seconds, print_table, wholly_int8
from safetensors.torch import save_file
from torchvision.models.detection import ssd300_vgg16

from adventrt.export import export
from adventrt.runtime import Predictor
from adventrt.runtime.bundle import Bundle
from adventrt.runtime.compute.boxes import MIN_SCORE
from adventrt.runtime.media.sources import open_source
from adventrt.train.checkpoints import Checkpoint
from adventrt.train.defaults import resolve_config
from adventrt.train.networks import build_network
from adventrt.train.runs import WEIGHTS, Run

CLASSES, CANDIDATES = tuple("abcdefgh"), 100


def lead_for(logits: torch.Tensor) -> torch.Tensor:
    """From A x (1 + C) logits: what to add to the background's to leave `CANDIDATES`."""
    best = logits[:, 1:].amax(1).exp()
    room = (best / MIN_SCORE - logits[:, 1:].exp().sum(1)).clamp(min=1e-9).log() - logits[:, 0]
    return room.topk(CANDIDATES).values[-1]


@torch.no_grad()
def our_run(path: Path, rgb) -> Path:
    config = resolve_config("ssd300-vgg16", {})
    network = build_network(config.arch, len(CLASSES), "detect", pretrained=True)
    for head in network.boxes:
        head.weight *= 2
    logits = Checkpoint(network, "", CLASSES, config.size).logits(rgb)[4:, 0].T
    for head, kinds in zip(network.boxes, network.anchor_plan.per_cell, strict=True):
        head.bias.view(-1, kinds)[4] += lead_for(torch.tensor(logits))
    path.mkdir()
    Run(path, config, CLASSES).save()
    save_file({k: v.contiguous() for k, v in network.state_dict().items()}, path / WEIGHTS)
    return path


@torch.no_grad()
def torchvision_peer(rgb, layout: torch.memory_format):
    model = ssd300_vgg16(
        weights_backbone=None, num_classes=1 + len(CLASSES), score_thresh=MIN_SCORE
    )
    model.eval().to(memory_format=layout)

    @torch.inference_mode()
    def run() -> list:
        return model([torch.from_numpy(rgb).permute(2, 0, 1) / 255])[0]["boxes"]

    seen, head = [], model.head.classification_head
    hook = head.register_forward_hook(lambda _, __, logits: seen.append(logits[0]))
    run()
    hook.remove()
    for layer in head.module_list:
        layer.bias.view(-1, 1 + len(CLASSES))[:, 0] += lead_for(seen[0])
    return run


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(THREADS)
    video = data("data/videos/park-1080p.mp4")
    frame = next(open_source(video).frames()).image
    with TemporaryDirectory() as folder:
        fp32 = export(our_run(Path(folder, "run"), frame), out=Path(folder, "fp32"))["bundle"]
        int8 = wholly_int8(Bundle.open(fp32), video, Path(folder, "int8"))
        ours = {name: Predictor(x, device="cpu") for name, x in (("FP32", fp32), ("INT8", int8))}
    rivals = {
        f"adventrt, {n}": partial(lambda p: p.predict(frame).boxes, x) for n, x in ours.items()
    }
    rivals["torchvision, FP32"] = torchvision_peer(frame, torch.contiguous_format)
    rivals["torchvision, FP32, channels last"] = torchvision_peer(frame, torch.channels_last)
    counts, times = {name: len(run()) for name, run in rivals.items()}, median_seconds(rivals, 7)
    rows = [
        (n, counts[n], f"{1e3 * s:.0f}", f"{s / min(times.values()):.2f}x")
        for n, s in times.items()
    ]
    print_table("A 1080p frame to boxes", ("Pipeline", "Boxes", "ms", "Against the best"), rows)
    after = statistics.median(ours["FP32"].predict(frame).stage_ms["boxes"] for _ in range(5))
    print(f"\nOur post-processing: {after:.2f} ms")
