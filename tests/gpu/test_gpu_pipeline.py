import json
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from making import camera_file, mirror_bundle, panning, tiny_bundle, tiny_detector, write_video
from PIL import Image

from adventrt.cpp_ops import entropy_map
from adventrt.cpp_ops.gpu import GpuKernels
from adventrt.export import export
from adventrt.runtime import AdventrtError, Predictor, infer
from adventrt.runtime.commands.bench import bench
from adventrt.runtime.commands.doctor import doctor
from adventrt.runtime.compute.overlay import OverlayLayout
from adventrt.runtime.frames import Frame, Size
from adventrt.train.data.streets import draw_street

FRAMES = [draw_street(Size(200, 110), seed, fog=False)[0] for seed in range(10)]


@pytest.fixture(scope="module")
def expected(exported):
    with Predictor(exported, device="cpu") as predictor:
        return [predictor.predict(frame) for frame in FRAMES]


def assert_alike(results, expected):
    for result, other in zip(results, expected, strict=True):
        assert (result.labels == other.labels).mean() > 0.995
        assert result.entropy.dtype == np.float32
        assert np.abs(result.entropy - other.entropy).mean() < 2e-3
        assert result.mean_entropy == pytest.approx(result.entropy.mean(), abs=1e-5)
        np.testing.assert_allclose(result.statistics.regions, other.statistics.regions, atol=0.5)
        assert np.abs(result.statistics.regions - other.statistics.regions)[2].max() < 0.01


def test_kept_results_match_the_cpu_and_outlive_the_predictor(model, expected):
    with Predictor(**model) as predictor:
        assert predictor.device.startswith("cuda") and predictor.backend == model["backend"]
        results = [predictor.predict(frame) for frame in FRAMES]
    assert_alike(results, expected)
    with pytest.raises(AdventrtError, match="closed"):
        predictor.predict(FRAMES[0])


def test_it_loads_in_one_thread_and_serves_others(model, expected):
    with ThreadPoolExecutor(1) as loader:
        predictor = loader.submit(Predictor, **model).result()
    with predictor, ThreadPoolExecutor(5) as callers:
        assert_alike(callers.map(predictor.predict, FRAMES * 3), expected * 3)
        for logits, result in zip(callers.map(predictor.logits, FRAMES), expected, strict=True):
            assert (entropy_map(logits, result.shape, False)[0] == result.labels).mean() > 0.995


def test_it_opens_and_closes_twenty_times(model, expected):
    for _ in range(20):
        with Predictor(**model) as predictor:
            assert_alike([predictor.predict(FRAMES[0])], expected[:1])


def test_frames_replay_as_graphs_and_closing_frees_everything(bundle, device, host_driver):
    before = host_driver.host_driver_live_objects(), host_driver.host_driver_graph_launches()
    with Predictor(bundle, device="cuda") as predictor:
        for frame in (FRAMES[0], FRAMES[0][:50], FRAMES[1]):
            predictor.predict(frame)
        assert host_driver.host_driver_live_objects() > before[0]
    assert host_driver.host_driver_live_objects() == before[0]
    graphs = 0 if device.library == "pycuda" else 9
    assert host_driver.host_driver_graph_launches() == before[1] + graphs


def test_the_frame_size_may_change(model, exported):
    frames = [FRAMES[0], FRAMES[1][:77, :131], FRAMES[2][::-1, ::2], FRAMES[3][:64, :128]]
    with Predictor(**model) as gpu, Predictor(exported, device="cpu") as cpu:
        assert_alike(map(gpu.predict, frames), map(cpu.predict, frames))


def test_a_frame_that_is_already_on_the_gpu(model, expected, device):
    with device.current(), ExitStack() as owner, Predictor(**model) as predictor:
        address = GpuKernels(device, device.stream(owner), owner).constant(FRAMES[0])
        array = {"shape": FRAMES[0].shape, "typestr": "|u1", "data": (address, False), "version": 2}
        frame = SimpleNamespace(shape=FRAMES[0].shape, __cuda_array_interface__=array)
        assert_alike([predictor.predict(frame)], expected[:1])
        array["strides"] = (200, 1, 22000)
        with pytest.raises(ValueError, match="contiguous"):
            predictor.predict(frame)


@pytest.mark.parametrize("library", ["torch", "cupy", "pycuda.gpuarray"])
def test_each_library_s_array_is_taken(model, expected, device, library):
    if device.name == "Host driver" and not library.startswith(device.library):
        pytest.skip(f"{library} needs a real GPU")
    module = pytest.importorskip(library)
    upload = {
        "torch": lambda rgb: module.tensor(rgb, device="cuda"),
        "cupy": lambda rgb: module.asarray(rgb),
        "pycuda.gpuarray": lambda rgb: module.to_gpu(rgb),
    }[library]
    if library == "pycuda.gpuarray" and device.library != "pycuda":
        pytest.skip("set ADVENTRT_CUDA_LIBRARY=pycuda")
    with Predictor(**model) as predictor, device.current():
        assert_alike([predictor.predict(upload(FRAMES[0]))], expected[:1])


def test_the_overlay_matches_the_cpu_and_maps_stay_up_unless_wanted(model, exported):
    with Predictor(**model) as gpu, Predictor(exported, device="cpu") as cpu:
        frame = Frame(FRAMES[0])
        layout = OverlayLayout.of(gpu.bundle, frame)
        result, other = gpu.process(frame, layout, maps=False), cpu.process(frame, layout)
    assert result.maps is None
    assert np.abs(result.overlay.astype(int) - other.overlay).mean() < 0.5


@pytest.mark.parametrize("alone", [False, True])
def test_a_detector_s_boxes_match_the_cpu_s_with_frames_in_flight(backend, bundle, alone):
    if backend == "torch":
        pytest.skip("these bundles have no model.pt2")
    detector = tiny_detector("detector")
    models = {"model": detector} if alone else {"model": bundle, "detector": detector}
    with (
        Predictor(**models, device="cuda", backend=backend) as gpu,
        Predictor(**models, device="cpu") as cpu,
    ):
        layout = OverlayLayout.of(gpu.bundle, Frame(FRAMES[0]))
        results = (list(x.process_all(map(Frame, FRAMES), lambda r: r, layout)) for x in (gpu, cpu))
        for result, other in zip(*results, strict=True):
            assert result.boxes[0].score == pytest.approx(other.boxes[0].score, abs=0.005)
            assert np.abs(result.overlay.astype(int) - other.overlay).mean() < 2


@pytest.mark.parametrize("options", [{"smooth": True}, {"every": 3}, {"smooth": True, "every": 2}])
def test_logits_are_carried_as_on_the_cpu_with_a_history_for_each_stream(bundle, options):
    clips = [panning(5, seed) + panning(4, seed + 9) for seed in range(2)]

    def run(device):
        with Predictor(bundle, device=device, **options) as ours, ThreadPoolExecutor(2) as pool:
            streams = (ours.process_all(map(Frame, clip), lambda x: x) for clip in clips)
            return [result for results in pool.map(list, streams) for result in results]

    results, expected = run("cuda"), run("cpu")
    assert_alike(results, expected)
    assert [result.carried for result in results] == [result.carried for result in expected]


def test_a_camera_hides_the_same_pixels_as_on_the_cpu(model, exported):
    scene = np.ones(FRAMES[0].shape[:2], bool)
    scene[80:, 50:150] = False
    camera = camera_file(scene=scene, crop=(11, 5, 190, 101))
    with (
        Predictor(**model, camera=camera) as gpu,
        Predictor(exported, device="cpu", camera=camera) as cpu,
    ):
        result, other = gpu.predict(FRAMES[0]), cpu.predict(FRAMES[0])
    np.testing.assert_array_equal(result.labels == 255, other.labels == 255)
    assert (result.labels == other.labels).mean() > 0.995 and result.invalid_share == 0
    assert result.mean_entropy == pytest.approx(other.mean_entropy, abs=2e-3)
    np.testing.assert_allclose(result.statistics.whole, other.statistics.whole, atol=0.5)


def test_the_starter_runs_in_checked_fp16_with_no_flag_and_with_that_threshold(backend):
    if backend == "torch":
        pytest.skip("the starter model has no model.pt2")
    with Predictor(backend=backend, unknown=True) as predictor:
        assert predictor.device.startswith("cuda") and predictor.precision == "fp16"
        assert 0 < predictor.predict(FRAMES[0]).unknown_share < 1


def test_an_fp32_bundle_stays_fp32_and_the_faster_command_is_named(bundle, caplog):
    caplog.set_level(logging.INFO, "adventrt")
    with Predictor(bundle, device="cuda") as predictor:
        assert predictor.precision == "fp32"
    assert caplog.text.count(f"adventrt export {bundle} --trt") == 1


def test_infer_and_bench_run_on_images(model, expected):
    Path("frames").mkdir()
    for index, frame in enumerate(FRAMES):
        Image.fromarray(frame).save(f"frames/{index}.png")
    infer("frames", out="out", save="labels", **model)
    lines = map(json.loads, Path("out/frames.jsonl").read_text().splitlines())
    for line, other in zip(lines, expected, strict=True):
        assert line["mean_entropy"] == pytest.approx(other.mean_entropy, abs=2e-3)
        labels = np.asarray(Image.open(f"out/labels/{line['index']:06d}.png"))
        assert (labels == other.labels).mean() > 0.995
    assert {"upload", "network", "download"} < set(bench("frames", **model)["stages"])


@pytest.mark.parametrize("resize_filter", ["bilinear", "bicubic"])
def test_a_video_frame_gives_the_same_input_on_the_gpu(backend, resize_filter):
    pytest.importorskip("av")
    if backend == "torch":
        pytest.skip("this bundle has no model.pt2")
    from adventrt.runtime.media.sources import open_source

    bundle = mirror_bundle("mirror", resize_filter=resize_filter)
    source = open_source(write_video("clip.mp4", FRAMES[:1]))
    as_decoded = next(source.frames(keep_yuv=True)).image
    as_rgb = next(open_source("clip.mp4").frames()).image
    with (
        Predictor(bundle, device="cuda", backend=backend) as gpu,
        Predictor(bundle, device="cpu") as cpu,
    ):
        assert not isinstance(as_decoded, np.ndarray)
        on_gpu, on_cpu = (x.process(Frame(as_decoded)) for x in (gpu, cpu))
        assert np.abs(on_gpu.entropy - on_cpu.entropy).mean() < 1e-3
        assert np.abs(gpu.logits(as_rgb) - cpu.logits(as_rgb)).mean() < 0.01
    assert infer("clip.mp4", model=bundle, device="cuda", backend=backend)["frames"] == 1


def test_fp16_is_checked_where_it_runs(backend, run, streets):
    if backend == "onnxruntime":
        pytest.skip("it has no file of its own to check")
    flags = {"trt": backend == "tensorrt", "torch": backend == "torch"}
    receipt = export(run, precision="fp16", frames=streets / "clear", **flags)["receipt"]
    assert len(receipt["checks"]) == 2
    assert not {"engine", "model.pt2"} & set(receipt["unchecked"])


def test_a_missing_stale_or_damaged_engine_is_built_and_that_is_said(backend, caplog):
    if backend != "tensorrt":
        pytest.skip("only TensorRT has engines")
    caplog.set_level(logging.INFO, "adventrt")

    def builds():
        caplog.clear()
        with Predictor("bundle", device="cuda", backend=backend) as predictor:
            label = predictor.predict(np.full((40, 40, 3), (200, 0, 0), np.uint8)).labels[0, 0]
        return "Building" in caplog.text, label

    tiny_bundle("bundle")
    assert [builds(), builds()] == [(True, 0), (False, 0)]
    next(Path("bundle/engines").glob("*.engine")).write_bytes(b"damaged")
    assert builds() == (True, 0)
    tiny_bundle("bundle", [np.eye(3)[::-1] / 16])
    assert builds() == (True, 2)


def test_a_back_end_that_was_asked_for_and_cannot_be_had_is_an_error(bundle):
    with pytest.raises(AdventrtError, match=r"torch|PyTorch"):
        Predictor(bundle, device="cuda", backend="torch")
    with pytest.raises(AdventrtError, match="cannot run on the GPU"):
        Predictor(bundle, device="cuda:99")


def test_doctor_tests_the_gpu(backend):
    if backend == "torch":
        pytest.skip("the starter model has no model.pt2")
    checks = {check["name"]: check for check in doctor()["checks"]}
    assert checks["GPU"]["ok"] and checks[f"GPU self-test, {backend}"]["ok"], checks
