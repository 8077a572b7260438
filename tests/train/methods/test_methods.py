import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from adventrt.cpp_ops import entropy_map
from adventrt.runtime.classes import CITYSCAPES
from adventrt.runtime.frames import Size
from adventrt.train.config import TrainConfig
from adventrt.train.data.batches import Batch
from adventrt.train.health import collapses
from adventrt.train.losses import cross_entropy, domain_loss, self_information
from adventrt.train.methods import Objective
from adventrt.train.methods.method import Method
from adventrt.train.metrics import Scores, auroc
from adventrt.train.networks import DEEPLAB, build_network
from adventrt.train.ranks import Ranks
from adventrt.train.teachers import Teacher
from adventrt.train.trainer import Trainer


def batch(label=None):
    generator = torch.Generator().manual_seed(0)
    source, target = torch.randint(256, (2, 2, 64, 64, 3), generator=generator, dtype=torch.uint8)
    labels = torch.randint(3, (2, 64, 64), generator=generator, dtype=torch.uint8)
    labels = labels if label is None else labels.fill_(label)
    return Batch(source, labels, target // 2, target // 2, torch.zeros(2, 64, 64, dtype=torch.bool))


def frozen(network, lacks=()):
    return Teacher(network.requires_grad_(False), "", ("a", "b", "c"), Size(64, 64), lacks=lacks)


def trainer(method, arch="mobilenetv3", teacher=None, **settings):
    torch.manual_seed(0)
    settings = {"self_training_start": 0.0, "teacher": "run" if teacher else ""} | settings
    config = TrainConfig.from_settings({"method": method} | settings)
    objective = Objective(
        config, build_network(arch, 3), np.array([6, 3, 1]), teacher and frozen(teacher)
    )
    return Trainer(config, objective, Ranks(torch.device("cpu")))


def step_of(fitted, **given):
    """A step, with some of its predictions put in by hand."""
    step = fitted.objective.step(batch())
    vars(step).update(given)
    return step


def test_training_s_entropy_is_the_runtime_s():
    logits = torch.randn(1, 19, 8, 8) * 4
    entropy = self_information(logits.log_softmax(1)).sum(1)[0]
    assert np.abs(entropy.numpy() - entropy_map(logits[0].numpy(), (8, 8))[1]).max() < 1e-4


def test_cross_entropy_is_pytorch_s_with_weights_and_ignored_pixels():
    logits, labels, weights = torch.randn(2, 3, 5, 5), torch.randint(3, (2, 5, 5)), torch.rand(3)
    labels[0] = 255
    expected = torch.nn.functional.cross_entropy(logits, labels, weights, ignore_index=255)
    torch.testing.assert_close(cross_entropy(logits.log_softmax(1), labels, weights), expected)


@pytest.mark.parametrize("method", ["source", "minent+er+cp", "advent", "pseudo", "mix+mic"])
def test_an_all_ignored_batch_stays_finite(method):
    fitted = trainer(method)
    assert all(value.isfinite().all() for value in fitted.train_step([batch(255)]).values())
    assert all(parameter.isfinite().all() for parameter in fitted.network.parameters())


def test_minent_lowers_the_target_s_entropy():
    fitted = trainer("minent", target_weight=1.0, lr=3e-3)
    entropies = [fitted.train_step([batch(255)])["target_entropy"] for _ in range(15)]
    assert entropies[-1] < entropies[0] - 0.01


def test_advent_s_two_losses_train_only_their_own_side():
    fitted = trainer("advent")
    step, term = step_of(fitted), fitted.objective.terms["advent"]
    total = term.loss(step)
    fooling, judging = step.metrics["adversarial_loss"], step.metrics["discriminator_loss"]
    ours, theirs = list(fitted.network.parameters()), list(term.parameters())
    for loss, trained, untouched in ((fooling, ours, theirs), (judging, theirs, ours)):
        gradients = torch.autograd.grad(loss, trained + untouched, allow_unused=True)
        assert all(gradient is not None for gradient in gradients[: len(trained)])
        assert all(gradient is None for gradient in gradients[len(trained) :])
    verdict = fitted.objective.terms["advent"].discriminators[0](
        self_information(step.predict(step.batch.target)[0])
    )
    as_source = torch.nn.functional.binary_cross_entropy_with_logits(verdict, verdict * 0)
    torch.testing.assert_close(total, 0.001 * as_source + judging)
    assert domain_loss(torch.tensor(9.0), is_target=True) < 0.001


def test_the_teacher_trails_the_network():
    fitted = trainer("mix", teacher_momentum=0.75, warmup=0.0)
    before = fitted.network.decoder.classifier.weight.clone()
    fitted.train_step([batch()])
    after = fitted.network.decoder.classifier.weight
    assert not torch.equal(before, after)
    expected = 0.75 * before + 0.25 * after
    torch.testing.assert_close(fitted.objective.teacher.decoder.classifier.weight, expected)


def test_deeplab_trains_two_heads_at_the_published_rates_with_frozen_norms():
    fitted = trainer("advent", DEEPLAB, optimizer="sgd", lr=2.5e-4, warmup=0.0, loss_stride=1)
    network = fitted.network
    rates = {id(p): g["lr"] for g in fitted.optimizers[0].param_groups for p in g["params"]}
    block, head = network.layer2[0], network.layer5.conv2d_list[3]
    layers = (network.conv1, block.conv2, block.downsample[0], head)
    assert [rates[id(x.weight)] for x in layers] == pytest.approx([2.5e-4, 7.5e-4, 1e-3, 2.5e-3])
    before = head.weight.clone()
    fitted.train_step([batch()])
    assert len(fitted.objective.terms["advent"].discriminators) == 2 and not torch.equal(
        before, head.weight
    )
    assert (network.bn1.weight == 1).all() and network.bn1.num_batches_tracked == 2


def test_one_level_trains_one_head():
    fitted = trainer("advent", DEEPLAB, levels=1)
    assert len(step_of(fitted).source) == len(fitted.objective.terms["advent"].discriminators) == 1


def test_the_entropy_range_counts_only_the_most_doubtful_pixels():
    logits = torch.zeros(2, 3, 32, 32)
    logits[:, 0, 16:] = 50
    losses = [
        (fitted := trainer(method, target_weight=1.0))
        .objective.terms["minent"]
        .loss(step_of(fitted, target=[logits.log_softmax(1)]))
        for method in ("minent", "minent+er")
    ]
    assert losses == pytest.approx([0.5, 1])


def test_the_prior_penalises_only_classes_below_half_their_source_share():
    fitted = trainer("cp", prior_weight=1.0)
    for shares, expected in (([0.4, 0.3, 0.3], 0), ([0.89, 0.1, 0.01], 0.05 + 0.04)):
        target = torch.tensor(shares).log().view(1, 3, 1, 1).expand(2, 3, 32, 32)
        loss = fitted.objective.terms["cp"].loss(step_of(fitted, target=[target]))
        assert loss == pytest.approx(expected, abs=1e-5)


def test_pseudo_labels_use_only_confident_pixels():
    fitted = trainer("pseudo", target_weight=1.0, confidence=0.9)
    target = torch.tensor([[0.95, 0.03, 0.02], [0.5, 0.3, 0.2]]).log().view(2, 3, 1, 1)
    loss = fitted.objective.terms["pseudo"].loss(
        step_of(fitted, target=[target.expand(2, 3, 32, 32)])
    )
    assert loss == pytest.approx(-np.log(0.95), abs=1e-5)


@pytest.mark.parametrize("method", ["mix", "mic"])
def test_the_network_sees_an_altered_target(method):
    fitted, seen = trainer(method), []
    fitted.network.register_forward_pre_hook(
        lambda _, inputs: seen.append(inputs[0].permute(0, 2, 3, 1))
    )
    step = step_of(fitted)
    torch.manual_seed(1)  # a draw that pastes some of the three classes
    fitted.objective.terms[method].loss(step)
    kept = (seen[0] == step.batch.target).all(3)
    other = step.batch.source if method == "mix" else fitted.network.mean.flatten()
    assert (kept | (seen[0] == other).all(3)).all() and 0.1 < kept.float().mean() < 0.9
    if method == "mix":  # whole classes are pasted
        assert all(
            k[labels == c].float().mean() in (0, 1)
            for k, labels in zip(kept, step.batch.labels, strict=True)
            for c in range(3)
        )


def test_self_training_waits_for_its_start():
    config = TrainConfig.from_settings({"method": "minent + mix", "steps": 10})
    assert (Method.of(config).at(2), Method.of(config).at(3)) == (("minent",), ("minent", "mix"))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_discriminator_stands_still_until_the_entropy_terms_start(precision):
    fitted = trainer("advent", steps=4, entropy_start=0.5, precision=precision)
    judged = ["adversarial_loss" in fitted.train_step([batch()]) for _ in range(3)]
    assert judged == [False, False, True]


@pytest.mark.parametrize("arch", ["mobilenetv3", "resnet18"])
def test_the_layers_up_to_a_frozen_stride_keep_their_features_and_the_rest_learn(arch):
    fitted = trainer("source", arch, frozen_stride=8)

    def features():
        return fitted.network.pyramid(batch().source.permute(0, 3, 1, 2) / 255)

    before = features()
    fitted.train_step([batch()])
    assert list(map(torch.equal, before, features())) == [True, True, False, False]


def test_distillation_moves_the_network_towards_a_teacher_that_stays():
    teacher = build_network("resnet18", 3)
    teacher.decoder.classifier.bias.data[2] = 3
    before = {name: value.clone() for name, value in teacher.state_dict().items()}
    fitted = trainer("distill", teacher=teacher, lr=3e-3, warmup=0.0)
    losses = [fitted.train_step([batch(255)])["distillation_loss"] for _ in range(8)]
    assert losses[-1] < losses[0] / 2
    assert all(torch.equal(before[name], value) for name, value in teacher.state_dict().items())


def test_accumulated_batches_give_their_mean_gradient():
    settings = {"optimizer": "sgd", "warmup": 0.0, "lr": 0.01}
    weights = []
    for batches in ([batch(0)], [batch(1)], [batch(0), batch(1)]):
        fitted = trainer("source", **settings)
        fitted.train_step(batches)
        weights.append(fitted.network.decoder.classifier.weight)
    torch.testing.assert_close(weights[2], (weights[0] + weights[1]) / 2)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_keeps_losses_in_float32_and_weights_finite(precision):
    fitted, types = trainer("minent+cp+mix", precision=precision), []
    fitted.network.decoder.register_forward_hook(lambda _, __, logits: types.append(logits.dtype))
    metrics = fitted.train_step([batch()])
    assert set(types) == {fitted.dtype} and fitted.dtype != torch.float32
    assert metrics["loss"].dtype == torch.float32 and metrics["loss"].isfinite()
    assert all(parameter.isfinite().all() for parameter in fitted.network.parameters())


def test_a_collapse_of_classes_or_of_the_discriminator_is_reported():
    def found(**metrics):
        lines = [{"step": step, **metrics} for step in (50, 100, 150)]
        return collapses(lines, ["road", "car", "tram"], np.array([0.9, 0.099, 0.001]), 150)

    healthy = {"target_share/car": 0.02, "target_share/tram": 0, "discriminator_accuracy": 0.8}
    assert found(**healthy) == found() == []
    assert found(**healthy | {"target_share/car": 0})[0].startswith("car: common")
    assert "discriminator" in found(**healthy | {"discriminator_accuracy": 1})[0]


def test_synthia_s_means_leave_out_their_classes():
    scores, truth = Scores(list(CITYSCAPES)), np.arange(19, dtype=np.uint8)[None]
    labels = np.where(np.isin(truth, [3, 9]), 255, truth).astype(np.uint8)  # wall and terrain
    scores.add(truth, labels, np.zeros((1, 19), np.float32))
    assert [scores.report()[key] for key in ("miou", "miou16", "miou13")] == [17 / 19, 15 / 16, 1]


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


def test_a_guided_run_reports_the_network_s_class_shares_and_not_the_guide_s():
    fitted = trainer("guide")
    with torch.no_grad():
        fitted.network.decoder.classifier.bias[2] = 100
    metrics = fitted.train_step([batch()._replace(guide=torch.randn(2, 3, 16, 16))])
    assert metrics["target_shares"].tolist() == [0, 0, 1]


def test_sgd_has_no_momentum_from_a_first_step_that_was_skipped():
    fitted = trainer("source", optimizer="sgd")
    fitted._scaler = torch.GradScaler("cpu", init_scale=float("inf"))
    fitted.train_step([batch()])
    assert not any(x["momentum_buffer"].any() for x in fitted.optimizers[0].state.values())


@pytest.mark.parametrize("task", ["segment", "detect"])
def test_a_class_that_a_set_lacks_is_not_taught_as_wrong_in_its_background(task):
    torch.manual_seed(0)
    config = TrainConfig.from_settings({"task": task})
    network = build_network("timm/test_efficientnet", 3, task)
    objective = Objective(config, network, np.array([6, 3, 1]), background=0)
    views = batch(0) if task == "segment" else batch()._replace(labels=torch.zeros(2, 1, 6))
    bias, pushes = network.class_layers()[0].bias, []
    for lacking in ([False] * 3, [False, False, True]):
        loss, _ = objective(views._replace(lacking=torch.tensor([lacking] * 2)), 0)
        kinds = network.anchor_plan.per_cell[0] if network.anchor_plan else 1
        pushes.append(torch.autograd.grad(loss, bias)[0][-kinds:].sum())
    assert pushes[0] > 0 >= pushes[1]


def test_a_student_is_not_pushed_away_from_a_class_that_its_teacher_lacks():
    teacher, network = (build_network("timm/test_efficientnet", 3) for _ in range(2))
    teacher.select_classes([0, 1, None], trainable=False)
    config = TrainConfig.from_settings({"method": "distill+teach", "teacher": "run"})
    objective = Objective(config, network, np.array([6, 3, 1]), frozen(teacher, lacks=("c",)))
    loss, _ = objective(batch(255), 1999)
    pushes = torch.autograd.grad(loss, network.decoder.classifier.bias)[0].abs()
    assert pushes[2] < 1e-4 * pushes[0]
