import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from adventrt.cpp_ops import entropy_map
from adventrt.train.config import TrainConfig
from adventrt.train.data.batches import Batch
from adventrt.train.losses import cross_entropy, domain_loss, self_information
from adventrt.train.methods import METHODS, Step
from adventrt.train.metrics import Scores, auroc
from adventrt.train.networks import DEEPLAB, build_segmenter
from adventrt.train.trainer import Trainer


def batch(label=None):
    generator = torch.Generator().manual_seed(0)
    source, target = torch.randint(256, (2, 2, 64, 64, 3), generator=generator, dtype=torch.uint8)
    labels = torch.randint(3, (2, 64, 64), generator=generator, dtype=torch.uint8)
    labels = labels if label is None else labels.fill_(label)
    return Batch(source, labels, target // 2, target // 2, torch.zeros(2, 64, 64, dtype=torch.bool))


def trainer(method, arch="mobilenetv3", **settings):
    torch.manual_seed(0)
    config = TrainConfig(method=method, **settings)
    return Trainer(config, build_segmenter(arch, 3), np.ones(3, int), torch.device("cpu"))


def test_training_s_entropy_is_the_runtime_s():
    logits = torch.randn(1, 19, 8, 8) * 4
    entropy = self_information(logits.log_softmax(1)).sum(1)[0]
    assert np.abs(entropy.numpy() - entropy_map(logits[0].numpy(), (8, 8))[1]).max() < 1e-4


def test_cross_entropy_is_pytorch_s_with_weights_and_ignored_pixels():
    logits, labels, weights = torch.randn(2, 3, 5, 5), torch.randint(3, (2, 5, 5)), torch.rand(3)
    labels[0] = 255
    expected = torch.nn.functional.cross_entropy(logits, labels, weights, ignore_index=255)
    torch.testing.assert_close(cross_entropy(logits.log_softmax(1), labels, weights), expected)


@pytest.mark.parametrize("method", METHODS)
def test_an_all_ignored_batch_stays_finite(method):
    fitted = trainer(method)
    assert all(value.isfinite() for value in fitted.train_step(batch(255)).values())
    assert all(parameter.isfinite().all() for parameter in fitted.network.parameters())


def test_minent_lowers_the_target_s_entropy():
    fitted = trainer("minent", target_weight=1.0, lr=3e-3)
    entropies = [fitted.train_step(batch(255))["target_entropy"] for _ in range(15)]
    assert entropies[-1] < entropies[0] - 0.01


def test_advent_s_two_losses_train_only_their_own_side():
    fitted = trainer("advent")
    step = Step(fitted.network, batch(), 2)
    fooling, judging = fitted.method.losses(step, step.predict(step.batch.source))
    ours, theirs = list(fitted.network.parameters()), list(fitted.method.parameters())
    for loss, trained, untouched in ((fooling, ours, theirs), (judging, theirs, ours)):
        gradients = torch.autograd.grad(loss, trained + untouched, allow_unused=True)
        assert all(gradient is not None for gradient in gradients[: len(trained)])
        assert all(gradient is None for gradient in gradients[len(trained) :])
    verdict = fitted.method.discriminators[0](self_information(step.predict(step.batch.target)[0]))
    as_source = torch.nn.functional.binary_cross_entropy_with_logits(verdict, verdict * 0)
    torch.testing.assert_close(fooling, 0.001 * as_source)
    assert domain_loss(torch.tensor(9.0), is_target=True) < 0.001


def test_the_teacher_trails_the_network():
    fitted = trainer("mix", teacher_momentum=0.75, warmup=0.0)
    before = fitted.network.decoder.classifier.weight.clone()
    fitted.train_step(batch())
    after = fitted.network.decoder.classifier.weight
    assert not torch.equal(before, after)
    expected = 0.75 * before + 0.25 * after
    torch.testing.assert_close(fitted.method.teacher.decoder.classifier.weight, expected)


def test_deeplab_trains_two_heads_at_the_published_rates_with_frozen_norms():
    fitted = trainer("advent", DEEPLAB, optimizer="sgd", lr=2.5e-4, warmup=0.0, loss_stride=1)
    network = fitted.network
    rates = {id(p): g["lr"] for g in fitted.optimizers[0].param_groups for p in g["params"]}
    block, head = network.layer2[0], network.layer5.conv2d_list[3]
    layers = (network.conv1, block.conv2, block.downsample[0], head)
    assert [rates[id(x.weight)] for x in layers] == pytest.approx([2.5e-4, 7.5e-4, 1e-3, 2.5e-3])
    before = head.weight.clone()
    fitted.train_step(batch())
    assert len(fitted.method.discriminators) == 2 and not torch.equal(before, head.weight)
    assert (network.bn1.weight == 1).all() and network.bn1.num_batches_tracked == 2


def test_deeplab_s_stem_takes_imagenet_weights_in_its_own_units(monkeypatch):
    import timm

    donor = timm.create_model("resnet101", num_classes=0).eval()
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: donor)
    network = build_segmenter(DEEPLAB, 3, pretrained=True)
    centred = torch.randn(1, 3, 32, 32) * 50
    std = 255 * torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1)
    torch.testing.assert_close(network.conv1(centred.flip(1)), donor.conv1(centred / std))
    assert torch.equal(network.layer4[2].conv3.weight, donor.layer4[2].conv3.weight)


scores = st.lists(st.integers(0, 9), min_size=1, max_size=30)


@given(scores, scores)
def test_auroc_counts_pairs(positives, negatives):
    pairs = np.sign(np.subtract.outer(positives, negatives)) / 2 + 0.5
    found = auroc(np.bincount(positives, minlength=10), np.bincount(negatives, minlength=10))
    assert found == pytest.approx(pairs.mean())


def test_iou_skips_ignored_pixels_and_absent_classes_and_counts_invalid_ones_wrong():
    scores = Scores(["a", "b", "c"])
    truth, labels = np.uint8([[0, 0, 1, 1, 255]]), np.uint8([[0, 1, 1, 255, 2]])
    scores.add(truth, labels, np.float32([[0, 0.9, 0.1, 1, 0]]))
    report = scores.report()
    assert report["iou"] == {"a": 1 / 2, "b": 1 / 3, "c": None}
    assert (report["miou"], report["error_auroc"]) == (pytest.approx(5 / 12), 1)
