import gc
import json
import multiprocessing
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from making import tiny_bundle

from adventrt.cpp_ops import entropy_map
from adventrt.cpp_ops.device import has_driver
from adventrt.runtime import AdventrtError, Predictor
from adventrt.runtime.bundle import STARTER
from adventrt.runtime.compute.backends import ort


def flat(channel, shape=(50, 70)):
    return np.full((*shape, 3), np.eye(3)[channel] * 200, np.uint8)


@pytest.mark.parametrize("shape", [(1, 1), (33, 47), (64, 96), (700, 1301)])
def test_results_have_the_frame_s_size_and_channels_are_rgb(bundle, shape):
    with Predictor(bundle, device="cpu") as predictor:
        for channel in range(3):
            result = predictor.predict(flat(channel, shape))
            assert result.labels.shape == result.entropy.shape == shape
            assert (result.labels == channel).all() and result.entropy.max() < 0.01
        assert predictor.predict(flat(0, shape) * 0).mean_entropy == pytest.approx(1, abs=1e-4)
        assert predictor.classes == ["red", "green", "blue"]


def test_a_view_with_reversed_channels_is_read_as_it_looks(bundle):
    with Predictor(bundle, device="cpu") as predictor:
        assert (predictor.predict(flat(0)[..., ::-1]).labels == 2).all()


def test_kept_results_are_not_overwritten_by_other_calls_or_threads(bundle):
    with Predictor(bundle, device="cpu") as predictor, ThreadPoolExecutor(3) as pool:
        results = list(pool.map(predictor.predict, [flat(i % 3) for i in range(10)]))
    assert [np.unique(result.labels).tolist() for result in results] == [[i % 3] for i in range(10)]


@pytest.mark.parametrize(
    "frame", [np.zeros((8, 8), np.uint8), np.zeros((8, 8, 4), np.uint8), np.zeros((8, 8, 3)), None]
)
def test_a_frame_of_the_wrong_kind_is_refused(bundle, frame):
    with Predictor(bundle, device="cpu") as predictor, pytest.raises(ValueError, match="HxWx3"):
        predictor.predict(frame)


def test_stream_gives_frames_in_order_and_leaves_no_thread_when_dropped(bundle, clip):
    before = threading.active_count()
    with Predictor(bundle, device="cpu") as predictor:
        results = list(predictor.stream(clip))
        for _ in predictor.stream(clip):
            break
    assert [result.index for result in results] == list(range(12))
    assert [result.time for result in results] == pytest.approx(np.arange(12) / 25)
    assert threading.active_count() == before


@pytest.mark.skipif(has_driver(), reason="this machine has a GPU")
@pytest.mark.parametrize("asked", [{"device": "cuda"}, {"backend": "tensorrt"}])
def test_a_gpu_that_was_asked_for_is_never_replaced_by_the_cpu(bundle, asked):
    with pytest.raises(AdventrtError, match="cannot run on the GPU"):
        Predictor(bundle, **asked)


def edit_manifest(**changes):
    path = Path("bundle/model.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: Path("bundle/model.onnx").write_bytes(b"x"), r"model\.onnx is missing, damaged"),
        (lambda: Path("bundle/model.onnx").unlink(), r"model\.onnx is missing"),
        (lambda: Path("bundle/model.json").write_text("{"), r"model\.json is missing or damaged"),
        (lambda: Path("bundle/model.json").write_text("[]"), r"model\.json is missing or damaged"),
        (lambda: Path("bundle/model.json").write_text('{"format": 1}'), "lacks 'classes'"),
        (lambda: shutil.rmtree("bundle"), "is not a bundle"),
        (lambda: edit_manifest(format=99), "format 99"),
        (lambda: edit_manifest(colours=[[0, 0, 0]]), "1 colours for 3 classes"),
        (lambda: edit_manifest(resize_filter="nearest"), "nearest"),
        (lambda: edit_manifest(input_size=[64, 64]), "does not match"),
        (lambda: edit_manifest(classes=["a", "b"], colours=[[0, 0, 0]] * 2), "does not match"),
    ],
)
def test_a_damaged_bundle_is_named(damage, message):
    tiny_bundle("bundle")
    damage()
    with pytest.raises(AdventrtError, match=message):
        Predictor("bundle", device="cpu")


def test_a_manifest_saved_by_a_windows_editor_opens():
    path = tiny_bundle("bundle") / "model.json"
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert Predictor("bundle", device="cpu").classes == ["red", "green", "blue"]


def test_the_starter_model_is_small_and_says_what_it_is():
    assert sum(file.stat().st_size for file in STARTER.rglob("*")) <= 18_000_000
    with Predictor(device="cpu") as predictor:
        assert "starter model, for evaluation" in str(predictor)


def test_the_starter_model_scores_on_a_drive_that_it_has_not_seen(shared):
    from adventrt.train import evaluate

    report = evaluate(data=shared / "data/real-val", only="Seq05VD*", device="cpu")
    assert report["frames"] == 57 and report["miou"] >= 0.58


def test_entropy_map_s_default_corner_rule_is_the_default_network_s():
    rgb = (
        np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8).repeat(20, 0).repeat(20, 1)
    )
    with Predictor(device="cpu") as predictor:
        labels, _ = entropy_map(predictor.logits(rgb), rgb.shape[:2])
        np.testing.assert_array_equal(labels, predictor.predict(rgb).labels)


def test_predicted_frames_are_numbered_and_timed(bundle):
    with Predictor(bundle, device="cpu") as predictor:
        first, second = predictor.predict(flat(0)), predictor.predict(flat(0))
        assert (first.index, first.time, second.index) == (0, 0, 1) and second.time > 0
        assert predictor.predict(flat(0), time=12.5).time == 12.5


def test_an_open_predictor_keeps_its_model_when_the_bundle_is_replaced(clip):
    with Predictor(tiny_bundle("bundle"), device="cpu", threads=2) as predictor:
        expected = next(Predictor("bundle", device="cpu").stream(clip)).labels
        tiny_bundle("bundle", [np.eye(3)[::-1] / 16])
        np.testing.assert_array_equal(next(predictor.stream(clip)).labels, expected)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_a_predictor_that_has_streamed_works_in_a_forked_child(bundle, clip, backend):
    if not find_spec(backend):
        pytest.skip(f"{backend} is not installed")

    def again():
        assert [result.mean_entropy for result in predictor.stream(clip)] == expected
        assert (predictor.predict(flat(1)).labels == 1).all()
        predictor.close()

    with Predictor(bundle, device="cpu", backend=backend, threads=2) as predictor:
        expected = [result.mean_entropy for result in predictor.stream(clip)]
        gc.collect()  # or the child would free other tests' decoders, whose threads it lacks
        child = multiprocessing.get_context("fork").Process(target=again, daemon=True)
        child.start()
        child.join(60)
        child.kill()
        assert child.exitcode == 0


def test_unknown_refuses_a_threshold_that_was_fitted_in_another_precision():
    tiny_bundle("bundle")
    edit_manifest(calibration={"threshold": 0.5, "precision": "fp32"})
    assert Predictor("bundle", device="cpu", unknown=True).predict(flat(0) * 0).unknown_share == 1
    edit_manifest(precision="int8")
    with pytest.raises(AdventrtError, match=r"fitted in fp32, and bundle runs in int8"):
        Predictor("bundle", device="cpu", unknown=True)


def test_a_stream_that_outlives_its_predictor_says_so(bundle, long_clip):
    with Predictor(bundle, device="cpu") as predictor:
        next(results := predictor.stream(long_clip))
    with pytest.raises(AdventrtError, match="closed"):
        list(results)


def test_callers_of_a_one_thread_predictor_run_the_network_at_once(bundle, monkeypatch):
    both, original = threading.Barrier(2, timeout=20), ort.on_cpu

    def waiting_for_the_other(*arguments):
        network = original(*arguments)

        def run(rgb):
            both.wait()
            return network(rgb)

        return run

    monkeypatch.setattr(ort, "on_cpu", waiting_for_the_other)
    with Predictor(bundle, device="cpu", threads=1) as predictor, ThreadPoolExecutor(2) as pool:
        results = pool.map(predictor.predict, [flat(0), flat(1)])
        assert [result.labels[0, 0] for result in results] == [0, 1]
