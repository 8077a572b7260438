import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

RANK = """
import os, sys, torch
from adventrt.train import train, training
from adventrt.train.data.footage import Footage

def fit(trainer, batches, *rest, original=training.fit):
    found = original(trainer, batches, *rest)
    state = {"weights": dict(trainer.objective.named_parameters()), "batch": batches[0][0].source}
    torch.save(state, f"rank{os.environ['RANK']}.pt")
    return found

def unpack(*arguments, original=Footage._unpack):
    open(f"unpacked{os.environ['RANK']}", "x").close()
    original(*arguments)

training.fit, Footage._unpack = fit, unpack
from adventrt.cli import main
main()
"""


@pytest.mark.parametrize("guided", [False, True])
def test_two_cpu_ranks_see_other_data_and_keep_the_same_weights(streets, clip, tiny_guide, guided):
    Path("rank.py").write_text(RANK)
    Path("r.toml").write_text(
        "pretrained = false\nbatch = 2\naccumulate = 2\nself_training_start = 0.4\n"
        + "".join(f'{key} = "{value}"\n' for key, value in tiny_guide.items() if guided)
    )
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launch += [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    flags = "train --recipe r.toml --method advent+mix --size 128x64 --steps 3 --device cpu --json"
    flags = flags.replace("mix", "guide") if guided else flags
    data = ["--source", streets / "clear", "--target", streets / "fog", clip]
    done = subprocess.run(
        [*launch, "rank.py", *flags.split(), *data],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert [path.as_posix() for path in Path("runs").iterdir()] == [json.loads(done.stdout)["run"]]
    assert [path.name for path in Path().glob("unpacked*")] == ["unpacked0"]
    first, second = (torch.load(f"rank{rank}.pt") for rank in range(2))
    assert not torch.equal(first["batch"], second["batch"])
    assert any("discriminators" in name for name in first["weights"])
    assert all(
        torch.equal(value, second["weights"][name]) for name, value in first["weights"].items()
    )
