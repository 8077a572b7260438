import numpy as np
import pytest
import timm
import torch

from adventrt.runtime import AdventrtError
from adventrt.runtime.frames import Size
from adventrt.train.config import NetworkSettings
from adventrt.train.networks import DEEPLAB, build_network
from adventrt.train.networks.deeplab import AtrousHead
from adventrt.train.networks.folding import Folded, deployable

DINO = "timm/vit_small_patch14_dinov2.lvd142m"


@pytest.mark.parametrize(
    ("arch", "folds"),
    [
        ("deeplabv2-vgg16", True),
        ("timm/convnext_atto", True),
        ("timm/test_nfnet", False),
        (DINO, True),
    ],
)
def test_any_encoder_gives_stride_eight_logits_and_deploys_unchanged(arch, folds):
    network, rgb = build_network(arch, 5).eval(), 255 * torch.rand(1, 3, 96, 160)
    if not folds:  # its first weights give nearly no signal, in which no change would show
        for norm in (m for m in network.modules() if isinstance(m, torch.nn.BatchNorm2d)):
            norm.momentum = 1
        network.train()(rgb)
    deployed = deployable(network, Size(160, 96))
    with torch.no_grad():
        (logits,) = network(rgb)
        assert logits.shape == (1, 5, 12, 20) and isinstance(deployed.heads, Folded) == folds
        np.testing.assert_allclose(deployed(rgb), logits, atol=1e-3)


def test_deeplab_s_stem_takes_torchvision_s_weights_in_its_own_units():
    donor = timm.create_model("resnet101").eval()
    torch.save(donor.state_dict(), "imagenet.pth")
    network = build_network(DEEPLAB, 3, pretrained="imagenet.pth")
    centred = torch.randn(1, 3, 32, 32) * 50
    std = 255 * torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1)
    torch.testing.assert_close(network.conv1(centred.flip(1)), donor.conv1(centred / std))
    assert torch.equal(network.layer4[2].conv3.weight, donor.layer4[2].conv3.weight)

    torch.save({f"Scale.{key}": value for key, value in network.state_dict().items()}, "caffe.pth")
    assert torch.equal(
        build_network(DEEPLAB, 7, pretrained="caffe.pth").conv1.weight, network.conv1.weight
    )


@pytest.mark.parametrize("every_norm", [False, True])
def test_frozen_norms_keep_their_statistics_while_the_network_learns(every_norm):
    network = build_network("timm/test_resnet", 3)
    network.set_up(NetworkSettings(freeze_norms=every_norm))
    network.train()(255 * torch.rand(2, 3, 64, 64))
    moved = {
        name.partition(".")[0]
        for name, value in network.named_buffers()
        if name.endswith("running_mean") and value.any()
    }
    assert moved == (set() if every_norm else {"decoder"})


def test_an_encoder_or_a_file_that_cannot_be_had_is_named():
    with pytest.raises(AdventrtError, match="timm/nothing"):
        build_network("timm/nothing", 3)
    with pytest.raises(AdventrtError, match=r"missing\.pth"):
        build_network("resnet18", 3, pretrained="missing.pth")


@pytest.mark.parametrize("shape", [(30, 41), (5, 13)])
def test_the_head_that_trains_has_the_written_one_s_answer_and_gradients(shape):
    head, x = (
        AtrousHead(6, 3).double(),
        torch.randn(2, 6, *shape, dtype=torch.float64, requires_grad=True),
    )
    found = [
        (y, *torch.autograd.grad(y.square().sum(), [x, *head.parameters()]))
        for y in (head(x), head.as_written(x))
    ]
    torch.testing.assert_close(*found)
