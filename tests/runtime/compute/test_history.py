import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from making import panning, tiny_detector

from adventrt.runtime import AdventrtError, Predictor
from adventrt.runtime.compute.cpu_stages import CpuWork
from adventrt.runtime.frames import Capture, Frame


def timed(images):
    return [Frame(rgb, index, index / 25) for index, rgb in enumerate(images)]


def run(bundle, frames, **options):
    with Predictor(bundle, device="cpu", threads=2, **options) as predictor:
        return list(predictor.process_all(frames, lambda result: result))


def agreement(results, others):
    return np.mean([(a.labels == b.labels).mean() for a, b in zip(results, others, strict=True)])


def test_carried_labels_follow_the_motion_and_the_network_sees_one_frame_in_n(bundle, monkeypatch):
    frames, original, runs = timed(panning(9)), CpuWork.run_network, []
    alone = run(bundle, frames)
    monkeypatch.setattr(CpuWork, "run_network", lambda *x: runs.append(x[1]) or original(*x))
    results = run(bundle, frames, every=3, detector=tiny_detector("detector"))
    assert (runs.count("segment"), runs.count("detect")) == (3, 9)
    assert [result.carried for result in results] == [False, True, True] * 3
    assert all(result.boxes for result in results) and alone[1].carried is None
    assert agreement(results[::3], alone[::3]) == 1
    assert agreement(results[2::3], alone[2::3]) > 0.9 > 0.75 > agreement(alone[::3], alone[2::3])


def test_smoothing_brings_a_noisy_clip_s_labels_nearer_the_clean_one_s(bundle):
    rng, clean = np.random.default_rng(0), panning(12)
    tints = (rng.normal(0, 14, 3) * (1, 0.3, 1.5) for _ in clean)
    noisy = timed(
        (rgb + tint).clip(0, 255).astype(np.uint8) for rgb, tint in zip(clean, tints, strict=True)
    )
    truth = run(bundle, timed(clean))[4:]
    wrong = [1 - agreement(run(bundle, noisy, smooth=x)[4:], truth) for x in (False, True)]
    assert wrong[1] < 0.75 * wrong[0]


@pytest.mark.parametrize("options", [{"smooth": True}, {"every": 4}])
@pytest.mark.parametrize(
    "after",
    [
        Frame(panning(1, seed=5)[0], 2, 0.08),
        Frame(panning(3)[2], 2, 5),
        Frame(panning(3)[2], 2, 0.08, capture=Capture(0, 0, 0, gap=0.5)),
        Frame(panning(3)[2][::2, ::2], 2, 0.08),
    ],
    ids=["cut", "pause", "reconnection", "size"],
)
def test_a_history_ends_at_a_break(bundle, options, after):
    frames = [*timed(panning(2)), after]
    results, alone = run(bundle, frames, **options), run(bundle, frames)
    assert not np.array_equal(results[1].entropy, alone[1].entropy)
    np.testing.assert_array_equal(results[2].entropy, alone[2].entropy)
    assert not results[2].carried


def test_each_stream_has_its_own_history_and_predict_has_one_too(bundle):
    clips = [timed(panning(8, seed)) for seed in range(3)]
    expected = [[x.mean_entropy for x in run(bundle, clip, smooth=True, every=2)] for clip in clips]
    with (
        Predictor(bundle, device="cpu", smooth=True, every=2) as ours,
        ThreadPoolExecutor() as pool,
    ):
        streams = [ours.process_all(clip, lambda x: x.mean_entropy) for clip in clips[1:]]
        streams.insert(0, (ours.predict(x.image, x.time).mean_entropy for x in clips[0]))
        np.testing.assert_allclose(list(pool.map(list, streams)), expected, atol=1e-6)


def test_a_frame_that_fails_or_a_dropped_stream_leaves_nothing_waiting(bundle):
    before, frames = threading.active_count(), timed(panning(20))
    with Predictor(bundle, device="cpu", every=3) as predictor:
        next(predictor.process_all(frames, str))
        frames[4] = Frame(np.zeros((8, 8), np.uint8))
        with pytest.raises(ValueError, match="HxWx3"):
            list(predictor.process_all(frames, str))
    assert threading.active_count() == before


def test_what_cannot_be_carried_is_refused():
    with pytest.raises(AdventrtError, match="is a detector"):
        Predictor(tiny_detector("detector"), smooth=True)
    with pytest.raises(AdventrtError, match="does not hold on carried logits"):
        Predictor(unknown=True, every=2)
    with pytest.raises(AdventrtError, match="whole number"):
        Predictor(every=0)
