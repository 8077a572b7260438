import logging

import numpy as np
import pytest
import torch

from adventrt.train import train
from adventrt.train.config import TrainConfig
from adventrt.train.data.batches import Batch
from adventrt.train.methods import Objective
from adventrt.train.networks import build_network
from adventrt.train.ranks import Ranks
from adventrt.train.trainer import Trainer


@pytest.fixture(autouse=True)
def real_gpu(device):
    if device.name == "Host driver":
        pytest.skip("PyTorch's CUDA side needs a real GPU")


def losses(method, *, replayed, prepare=None):
    torch.manual_seed(0)
    settings = {"method": method, "cuda_graph": replayed, "steps": 10, "precision": "fp32"}
    config = TrainConfig.from_settings(settings | {"self_training_start": 0.5, "lr": 1e-4})
    network = build_network("resnet18", 3)
    if prepare:
        prepare(network)
    objective = Objective(config, network, np.array([6, 3, 1]))
    trainer = Trainer(config, objective, Ranks(torch.device("cuda")))
    generator, found = torch.Generator().manual_seed(0), []
    for step in range(config.schedule.steps):
        views = torch.randint(25 * step + 9, (4, 2, 64, 64, 3), generator=generator).byte()
        batches = [Batch(a, a[..., 0] // 86, b, b, b[..., 0] > 250) for a, b in views.split(2)]
        found.append(trainer.train_step(batches)["loss"])
    return torch.stack(found), replayed and trainer._replay._graph is not None


@pytest.mark.parametrize("method", ["style+mix+mic", "advent+minent+er+cp+pseudo"])
def test_a_replayed_step_trains_as_a_plain_one(method):
    found, recorded = losses(method, replayed=True)
    assert recorded
    torch.testing.assert_close(found, losses(method, replayed=False)[0], rtol=0.02, atol=0)


def test_a_network_that_waits_for_the_gpu_trains_without_a_graph(caplog):
    def waits(network):
        network.register_forward_hook(lambda _, inputs, heads: heads[0].sum().item() and None)

    caplog.set_level(logging.INFO, "adventrt")
    found, recorded = losses("source", replayed=True, prepare=waits)
    assert found.isfinite().all() and not recorded and "No CUDA graph" in caplog.text


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"cuda_graph": True},
        {"method": "advent", "precision": "fp16"},
        {"task": "detect", "method": "style+teach"},
    ],
    ids=["default", "graph", "fp16", "detector"],
)
def test_a_whole_run_learns(settings, streets, box_streets, tiny_guide):
    data = box_streets if "task" in settings else streets / "clear"
    settings = settings | tiny_guide | {"source": data, "target": data, "val": data}
    report = train(
        **settings, size="128x64", steps=150, batch=4, lr=3e-3, pretrained=False, workers=3
    )
    assert (
        report["val"]["map50"] > 0.02 if "task" in settings else report["val"]["iou"]["road"] > 0.7
    )
