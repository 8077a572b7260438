import json
from pathlib import Path

import pytest

from adventrt.runtime import AdventrtError
from adventrt.train.config import TrainConfig
from adventrt.train.defaults import RECIPES, resolve_config


@pytest.mark.parametrize("recipe", sorted(path.stem for path in RECIPES.glob("*.toml")))
def test_each_shipped_recipe_resolves_and_flags_win(recipe):
    assert resolve_config(recipe, {"steps": 7}).schedule.steps == 7


def test_deeplab_starts_from_the_paper_s_recipe():
    config = resolve_config(None, {"arch": "deeplabv2-resnet101", "source": "a", "target": "b"})
    paper = {"optimizer": "sgd", "lr": 2.5e-4, "batch": 1, "crop": None, "method": "advent"}
    paper |= {"size": (1024, 512), "source_size": (1280, 720)}
    assert paper.items() <= config.settings().items()


@pytest.mark.parametrize(
    ("flags", "method"),
    [
        ({}, "style+guide"),
        ({"weights": "file"}, "style+guide"),
        ({"pretrained": False}, "style+mix"),
        ({"pretrained": False, "guide_weights": "file"}, "style+guide"),
        ({"target": ()}, "source"),
        ({"teacher": "run"}, "distill"),
        ({"task": "detect"}, "style"),
        ({"task": "detect", "teacher": "run"}, "teach"),
        ({"source": (), "target": ()}, "style+mix"),
        ({"source": (), "init": "run"}, "guide+minent"),
        ({"source": (), "teacher": "run"}, "distill"),
    ],
)
def test_the_default_method(flags, method):
    config = resolve_config(None, {"source": "a", "target": "b"} | flags)
    assert config.adaptation.method == method


@pytest.mark.parametrize(
    ("flags", "stride", "rate"),
    [
        ({}, 8, 1),
        ({"method": "source"}, 0, 0.2),
        ({"encoder_rate": 0.5, "frozen_stride": 0}, 0, 0.5),
        ({"init": "run"}, 0, 0.2),
        ({"arch": "resnet18"}, 0, 0.2),
        ({"task": "detect"}, 0, 0.2),
        ({"pretrained": False, "guide_weights": "file"}, 0, 1),
    ],
)
def test_tuned_settings_serve_only_the_network_that_they_were_tuned_on(flags, stride, rate):
    network = resolve_config(None, {"source": "a", "target": "b"} | flags).network
    assert (network.frozen_stride, network.encoder_rate) == (stride, rate)


def test_with_no_source_and_nothing_pretrained_the_guide_has_no_encoder_to_download():
    config = resolve_config(None, {"init": "run", "target": "b", "pretrained": False})
    assert config.guide.guide_encoder == "none"


@pytest.mark.parametrize("source", [(), "a", ("a", "b")])
def test_the_flat_settings_survive_json(source):
    config = resolve_config(None, {"source": source, "crop": "none", "topic": "/a", "lr": 1})
    assert TrainConfig.from_settings(json.loads(json.dumps(config.settings()))) == config


def test_the_manual_names_every_setting():
    manual = (Path(__file__).parents[2] / "docs/training.md").read_text()
    assert [key for key in TrainConfig().settings() if f"`{key}`" not in manual] == []


def test_a_recipe_saved_on_windows_reads_the_same():
    Path("r.toml").write_bytes(
        b'\xef\xbb\xbfMethod = " MinEnt "\r\n\r\nsize = "320X160"\r\nlr = 1\r\n Compile = True'
    )
    config = resolve_config("r.toml", {})
    assert (config.adaptation.method, config.size) == ("minent", (320, 160))
    assert config.schedule.lr == 1 and config.speed.compile


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("stepz = 3", r"r\.toml: unknown setting 'stepz'; the nearest is 'steps'"),
        ('steps = "many"', "steps is 'many'"),
        ("steps = 0", "steps is 0"),
        ("lr = nan", "lr is nan"),
        ('size = "big"', "'big' is not a size"),
        ('method = "magic"', "unknown method 'magic'"),
        ('method = "er"', "minent\\+er"),
        ('method = "mix+guide"\nteacher = "run"', "leave guide out"),
        ('method = "guide+teach"', "leave one of them out"),
        ('crop = "40x40"\nmethod = "advent"', "discriminator needs 64"),
        ("steps = 1\nSteps = 2", "one key twice"),
        ("steps =", r"r\.toml"),
        ("target = [1]", "target is 1"),
        ('init = "run"\ntarget = "b"\nmethod = "mix"', "mix needs labelled frames"),
        pytest.param("steps = " + "[" * 20_000, r"r\.toml", id="deep array"),
        pytest.param("size = " + "{a = " * 5000, r"r\.toml", id="deep table"),
        pytest.param("steps" + ".a" * 5000 + " = 1", r"r\.toml", id="deep key"),
    ],
)
def test_a_bad_setting_is_named(line, message):
    Path("r.toml").write_text(line)
    with pytest.raises(AdventrtError, match=message):
        resolve_config("r.toml", {})
