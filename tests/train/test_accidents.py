"""A run under ordinary accidents: a second run, a changed file, a full disk, a signal."""

import os
import resource
import shutil
import signal
import tempfile
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from adventrt.runtime import AdventrtError
from adventrt.runtime.files import claimed
from adventrt.train import train
from adventrt.train.data.footage import Footage
from adventrt.train.guide.encoder import Encoder
from adventrt.train.trainer import Trainer


@pytest.fixture
def tiny(streets):
    settings = {"arch": "timm/test_efficientnet", "size": "64x32", "steps": 3, "batch": 2}
    return settings | {
        "source": streets / "fog",
        "pretrained": False,
        "out": "run",
        "device": "cpu",
    }


@contextmanager
def terminated_in(owner, name):
    original = getattr(owner, name)

    def signalled(*arguments):
        result = original(*arguments)
        os.kill(os.getpid(), signal.SIGTERM)
        return result

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, name, signalled)
        yield


@contextmanager
def room_for(file_bytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def test_one_run_owns_a_folder_whether_it_begins_or_resumes(tiny, monkeypatch):
    original, refused = Trainer.train_step, []

    def with_a_rival(self, batches):
        for rival in (tiny | {"overwrite": True}, {"resume": "run"}):
            with pytest.raises(AdventrtError, match="another run is writing") as error:
                train(**rival)
            refused.append(error)
        return original(self, batches)

    with terminated_in(Trainer, "train_step"):
        train(**tiny)
    monkeypatch.setattr(Trainer, "train_step", with_a_rival)
    train(resume="run")
    train(**tiny | {"steps": 1}, overwrite=True)
    assert len(refused) == 6
    with claimed(Path("run")):
        assert Path("run/model.safetensors").exists()


def test_a_state_with_one_changed_bit_is_refused(tiny):
    with terminated_in(Trainer, "train_step"):
        train(**tiny)
    content = bytearray(Path("run/state.pt").read_bytes())
    tensors = [x for x in zipfile.ZipFile("run/state.pt").infolist() if "/data/" in x.filename]
    largest = max(tensors, key=lambda part: part.file_size)
    content[largest.header_offset + largest.file_size // 2] ^= 1
    Path("run/state.pt").write_bytes(content)
    with pytest.raises(AdventrtError, match=r"state\.pt is damaged.*checksum"):
        train(resume="run")


def test_a_full_disk_keeps_the_last_state_and_an_earlier_run(tiny, streets, tiny_guide):
    with terminated_in(Trainer, "train_step"):
        train(**tiny)
    state = Path("run/state.pt").read_bytes()
    with room_for(len(state) // 2), pytest.raises(AdventrtError, match=r"no room.*--resume run"):
        train(resume="run")
    assert Path("run/state.pt").read_bytes() == state
    assert train(resume="run")["steps"] == 3

    before = contents("run")
    with room_for(200), pytest.raises(AdventrtError, match=r"no room.*try again"):
        train(**tiny | tiny_guide, target=streets / "clear", overwrite=True)
    assert contents("run") == before


@pytest.mark.parametrize("moment", [(Footage, "pictures"), (Encoder, "features")])
def test_sigterm_before_the_first_step_leaves_nothing(tiny, clip, tiny_guide, monkeypatch, moment):
    Path("scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", "scratch")
    with terminated_in(*moment):
        train(**tiny | tiny_guide | {"out": "runs/new"}, target=clip)
    assert not Path("runs").exists() and not contents("scratch")


def test_a_resume_unpacks_a_video_again_only_if_it_changed(tiny, clip, monkeypatch):
    shutil.copy(clip, "clip.mp4")
    original, unpacked = Footage._unpack, []
    monkeypatch.setattr(Footage, "_unpack", lambda *x: unpacked.append(original(*x)))
    for request in (tiny | {"target": "clip.mp4", "method": "minent"}, {"resume": "run"}):
        with terminated_in(Trainer, "train_step"):
            train(**request)
    assert len(unpacked) == 1
    os.utime("clip.mp4", ns=(1, 1))
    train(resume="run")
    assert len(unpacked) == 2 and not Path("run/.prepared").exists()


def test_the_caller_s_process_is_left_as_it_was(tiny):
    def settings():
        chance, handler = torch.get_rng_state().tolist(), signal.getsignal(signal.SIGTERM)
        return chance, handler, torch.backends.cudnn.benchmark, torch.is_grad_enabled()

    with torch.no_grad():
        before = settings()
        train(**tiny)
        assert settings() == before
