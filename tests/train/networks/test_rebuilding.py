"""A bundle's network, trained further or as a teacher."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from making import tiny_bundle

from adventrt.export import export
from adventrt.export.graphs import tidied
from adventrt.export.rewrites import widen_atrous_heads
from adventrt.runtime import AdventrtError, Predictor
from adventrt.runtime.bundle import ONNX, Bundle, sha256
from adventrt.runtime.frames import Size
from adventrt.runtime.media.images import read_rgb
from adventrt.train.checkpoints import Checkpoint, load_checkpoint
from adventrt.train.config import TrainConfig
from adventrt.train.networks import build_network, rebuilding
from adventrt.train.networks.deeplab import AtrousHead
from adventrt.train.networks.graph import GraphNetwork
from adventrt.train.networks.network import Network
from adventrt.train.networks.tracing import traced
from adventrt.train.runs import Run
from adventrt.train.teachers import load_teacher


@pytest.fixture(scope="module")
def images(streets):
    return sorted((streets / "clear" / "images").iterdir())[:4]


def logits_of(bundle, rgb):
    with Predictor(bundle, device="cpu") as predictor:
        return predictor.logits(rgb).copy()


def exported(arch, task="segment", size=(96, 64)):
    """A bundle in which no two weights are alike."""
    torch.manual_seed(0)
    network, classes = build_network(arch, 3, task), ("a", "b", "c")
    with torch.no_grad():
        for value in network.state_dict().values():
            if value.ndim == 1:
                value += 0.1 * torch.rand_like(value)
        for norm in (m for m in network.modules() if isinstance(m, torch.nn.BatchNorm2d)):
            norm.momentum = 0.9
        network.train()(255 * torch.rand(2, 3, 64, 64))
    settings = {"arch": arch, "task": task, "size": Size(*size), "method": "source"}
    config = TrainConfig.from_settings(settings)
    run = Run(Path("run"), config, classes)
    run.path.mkdir()
    run.save()
    Checkpoint(network, arch, classes, Size(*size)).save(run.path)
    return export(run.path, out="bundle")["bundle"]


def test_the_starter_s_network_gives_its_logits_before_and_after_its_norms_are_restored(images):
    model, rgb = load_checkpoint("starter", Size(640, 352)), read_rgb(images[0])
    assert model.arch == "mobilenetv3" and model.notice == Bundle.open("starter").notice
    expected = logits_of("starter", rgb)
    np.testing.assert_allclose(model.logits(rgb), expected, atol=2e-3)
    with pytest.raises(RuntimeError, match="restore_norms"):
        model.network.train()(torch.zeros(2, 3, 64, 64))

    model.restore_norms(images[:1])
    np.testing.assert_allclose(model.logits(rgb), expected, atol=2e-3)
    build_network("mobilenetv3", len(model.classes)).load_state_dict(model.network.state_dict())
    with torch.no_grad():  # by the frame's own statistics, which are those that were measured
        (learning,) = model.network.train()(model.network.batch_of(model._resized(rgb)))
    np.testing.assert_allclose(learning[0], expected, atol=0.05)


def test_a_bundle_that_records_no_architecture_is_rebuilt_once_that_is_named(images):
    arch, rgb = "timm/test_convnext", read_rgb(images[0])
    bundle = Bundle.open(exported(arch))
    manifest = bundle.path / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"arch": ""}))
    rebuilt = load_checkpoint(bundle.path, arch=arch)
    np.testing.assert_allclose(rebuilt.logits(rgb), logits_of(bundle.path, rgb), atol=1e-3)
    with pytest.raises(AdventrtError, match="name that with --arch"):
        load_checkpoint(bundle.path)
    with pytest.raises(AdventrtError, match="do not fit timm/test_resnet"):
        load_checkpoint(bundle.path, arch="timm/test_resnet")


class SmallDeepLab(Network):
    def __init__(self):
        super().__init__()
        self.set_normalisation((120.0, 110.0, 100.0), (50.0, 60.0, 70.0), bgr=True)
        self.conv1, self.head = torch.nn.Conv2d(3, 4, 4, 4), AtrousHead(4, 3)

    def heads(self, normalised, *, auxiliary):
        return [self.head(self.conv1(normalised))]


def test_deeplab_s_head_is_read_back_from_its_wide_form(images, monkeypatch):
    """Version 0.1.0 wrote it so. At this size, some of its taps reach past the picture."""
    model = Checkpoint(SmallDeepLab(), "", ("red", "green", "blue"), Size(96, 64))
    graph = widen_atrous_heads(tidied(traced(model.network, model.size)))
    assert "Sum" in {node.op_type for node in graph.graph.node}
    bundle, content = Bundle.open(tiny_bundle("bundle")), graph.SerializeToString()
    (bundle.path / ONNX).write_bytes(content)
    replace(bundle, sha256={ONNX: sha256(content)}).save_manifest()
    monkeypatch.setattr(rebuilding, "build_network", lambda *_: SmallDeepLab())
    rgb = read_rgb(images[0])
    np.testing.assert_allclose(load_checkpoint("bundle").logits(rgb), model.logits(rgb), atol=1e-5)


def test_a_stranger_s_graph_is_refused_with_the_reason(bundle):
    with pytest.raises(AdventrtError, match=r"not one of adventrt's networks.*--teacher"):
        load_checkpoint(bundle)


@pytest.mark.parametrize(("task", "first"), [("segment", 0), ("detect", 5)])
def test_classes_are_matched_by_name_and_a_new_one_wins_nothing_at_first(task, first, images):
    torch.manual_seed(0)
    network, rgb = build_network("timm/test_resnet", 3, task), read_rgb(images[0])
    model = Checkpoint(network, "timm/test_resnet", ("road", "Traffic_Sign", "sky"), Size(96, 64))
    before = model.logits(rgb)
    changed = model.with_classes(("sky", "cone", "traffic sign", "road"))
    after = changed.logits(rgb)
    kept = [*range(first), first + 3, first + 2, first]
    np.testing.assert_allclose(after[kept], before, atol=1e-4)
    assert (after[first:].argmax(0) != 1).all()
    np.testing.assert_array_equal(model.logits(rgb), before)
    build_network(model.arch, 4, task).load_state_dict(changed.network.state_dict())


def test_a_teacher_that_is_only_a_graph_labels_views_of_any_size_in_its_student_s_classes():
    teacher = load_teacher(tiny_bundle("theirs"), ("Blue", "cone", "red"), Size(192, 128))
    assert teacher.lacks == ("cone",)
    views = torch.zeros(2, 3, 64, 80)
    views[:, 0, :, :40] = views[:, 2, :, 40:] = 200
    (logits,) = teacher.network(views)
    assert logits.shape == (2, 3, 8, 10)  # at half size, as the whole frame would be
    assert logits.argmax(1)[0].tolist() == [[2] * 5 + [0] * 5] * 8
    assert (logits.softmax(1)[:, 1] == 0).all()
    with pytest.raises(AdventrtError, match="none is among car, bus"):
        load_teacher("theirs", ("car", "bus"))


def test_a_rebuilt_teacher_never_answers_a_class_that_it_lacks(images):
    rgb = read_rgb(images[0])
    logits = load_teacher("starter", ("cone", "road", "sky")).logits(rgb)
    np.testing.assert_allclose(logits[1:], logits_of("starter", rgb)[[3, 0]], atol=2e-3)
    assert logits[0].max() < -500


def test_a_detector_s_graph_teaches_the_boxes_that_its_network_would(images):
    bundle = Bundle.open(exported("timm/test_resnet", "detect"))
    graph, network = (
        GraphNetwork.of_bundle(bundle),
        load_checkpoint(bundle.path).network,
    )
    views = (255 * torch.rand(2, 3, 64, 96)).round()
    with torch.no_grad():
        expected = network.reader((64, 96))(network(views))
    torch.testing.assert_close(graph.reader((64, 96))(graph(views)), expected, atol=0.01, rtol=0)
    for shape in ((40, 50), (100, 150)):
        views = torch.zeros(1, 3, *shape)
        assert [x.shape for x in graph(views)] == [x.shape for x in network(views)]


def test_a_bundle_teaches_though_this_timm_lacks_its_encoder(images):
    bundle = Bundle.open(export("starter")["bundle"])
    replace(bundle, arch="timm/of_a_later_release").save_manifest()
    rgb = read_rgb(images[0])
    logits = load_teacher(bundle.path).logits(rgb)
    np.testing.assert_allclose(logits, logits_of("starter", rgb), atol=2e-3)
