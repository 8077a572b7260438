"""One encoder of each kind that needs its own handling, at a size that suits none of them."""

import numpy as np
import onnxruntime
import pytest
import torch

from adventrt.runtime.frames import Size
from adventrt.train.networks import build_network
from adventrt.train.networks.encoders import open_encoder
from adventrt.train.networks.tracing import traced

SIZE = Size(108, 76)
KINDS = {
    "channels last": "test_mambaout",
    "one size, in windows": "test_maxvit",
    "one size, one stride": "test_vit_relpos",
    "patches": "test_vit",
    "rounds sizes down": "test_convnext",
    "starts at stride 1, and takes multiples of 32": "dla46x_c",
    "starts at stride 16": "efficientvit_m0",
}


@pytest.mark.parametrize("encoder", KINDS.values(), ids=KINDS)
def test_a_segmenter_and_a_detector_learn_at_any_size(encoder):
    rgb = 255 * torch.rand(2, 3, *SIZE.shape)
    segmenter = build_network(f"timm/{encoder}", 3)
    (logits,) = segmenter(rgb)
    assert logits.shape == (2, 3, 10, 14)
    logits.square().sum().backward()
    assert any(p.grad is not None and p.grad.any() for p in segmenter.encoder.parameters())
    detector = build_network(f"timm/{encoder}", 3, "detect")
    assert detector.reader(SIZE.shape)(detector(rgb)).isfinite().all()


def test_tiles_are_put_back_where_they_came_from():
    encoder, feeding = open_encoder("test_maxvit", False, 8)
    picture = torch.randn(2, 3, 320, 400)
    with torch.no_grad():
        whole = feeding.pyramid(encoder, picture)[1]
        part = encoder(picture[1:, :, 160:, :160])[1]
    torch.testing.assert_close(whole[1:, :, 20:, :20], part, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("encoder", "task"), [("test_mambaout", "detect")])
def test_the_graph_gives_the_network_s_answer(encoder, task):
    network = build_network(f"timm/{encoder}", 3, task)
    rgb = np.random.default_rng(0).integers(256, size=(*SIZE.shape, 3), dtype=np.uint8)
    session = onnxruntime.InferenceSession(
        traced(network, SIZE).SerializeToString(), providers=["CPUExecutionProvider"]
    )
    found = session.run(None, {"rgb": rgb[None]})[0][0]
    np.testing.assert_allclose(found, network.answer(rgb), atol=1e-3)
