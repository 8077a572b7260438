import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from making import tiny_bundle

from adventrt.export import drafts, export
from adventrt.runtime import AdventrtError, Predictor
from adventrt.runtime.files import claimed

RED = np.full((64, 96, 3), (200, 0, 0), np.uint8)
KILLED_AT_EACH_RENAME = """
import os, signal, sys
from pathlib import Path
from adventrt.export import export

replace = Path.replace
for number, renames in enumerate(range(2, 5)):
    if os.fork() == 0:
        def counted(*arguments):
            global renames
            if (renames := renames - 1) < 0:
                os.kill(os.getpid(), signal.SIGKILL)
            return replace(*arguments)
        Path.replace = counted
        export("swapped", out=f"out{number}", overwrite=True)
        os._exit(0)
    os.wait()
"""


def label_of_red(bundle):
    with Predictor(bundle, device="cpu") as predictor:
        return int(predictor.predict(RED).labels[0, 0])


def test_an_export_that_is_killed_at_any_step_leaves_the_earlier_bundle_or_the_new_one():
    tiny_bundle("swapped", [np.eye(3)[::-1] / 16])
    folders = [tiny_bundle(f"out{number}") for number in range(3)]
    subprocess.run([sys.executable, "-c", KILLED_AT_EACH_RENAME], check=True)
    assert [label_of_red(folder) for folder in folders] == [0, 2, 2]
    assert [len(os.listdir(folder)) for folder in folders] == [3, 3, 2]
    Path("out1/notes.txt").touch()
    export("out1", out="out1", overwrite=True)
    assert sorted(os.listdir("out1")) == ["model.json", "model.onnx", "notes.txt"]
    assert label_of_red("out1") == 2


@pytest.mark.parametrize("out", [None, "new/deeper", "earlier"])
def test_sigterm_leaves_nothing_behind(out, bundle, monkeypatch):
    tiny_bundle("earlier", [np.eye(3)[::-1] / 16])
    before = sorted(Path().rglob("*"))
    monkeypatch.setattr(drafts.Drafter, "check", lambda *_: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt):
        export(bundle, out=out, precision="fp16", overwrite=True)
    assert sorted(Path().rglob("*")) == before and label_of_red("earlier") == 2


def test_a_folder_that_another_run_owns_is_refused(bundle):
    with claimed(Path("out")), pytest.raises(AdventrtError, match="another run"):
        export(bundle, out="out", overwrite=True)
