from pathlib import Path

import pytest

from adventrt.runtime import AdventrtError
from adventrt.train.config import RECIPES, resolve_config


@pytest.mark.parametrize("recipe", sorted(path.stem for path in RECIPES.glob("*.toml")))
def test_each_shipped_recipe_resolves_and_flags_win(recipe):
    assert resolve_config(recipe, {"steps": 7}).steps == 7


def test_deeplab_starts_from_the_paper_s_recipe():
    config = resolve_config(None, {"arch": "deeplabv2-resnet101", "source": "a", "target": "b"})
    assert (config.optimizer, config.lr, config.batch, config.crop) == ("sgd", 2.5e-4, 1, None)
    assert (config.size, config.source_size, config.method) == ((1024, 512), (1280, 720), "advent")


@pytest.mark.parametrize(
    ("flags", "guided"),
    [
        ({}, True),
        ({"pretrained": False}, False),
        ({"weights": "file"}, False),
        ({"weights": "file", "guide_weights": "file"}, True),
        ({"teacher": "run"}, False),
        ({"task": "detect"}, False),
    ],
)
def test_the_default_downloads_no_guide_for_a_run_that_avoids_the_hub(flags, guided):
    config = resolve_config(None, {"source": "a", "target": "b"} | flags)
    assert ("guide" in config.terms) == guided


def test_a_recipe_saved_on_windows_reads_the_same():
    Path("r.toml").write_bytes(
        b'\xef\xbb\xbfMethod = " MinEnt "\r\n\r\nsize = "320X160"\r\nlr = 1\r\n Compile = True'
    )
    config = resolve_config("r.toml", {})
    assert (config.method, config.size, config.lr) == ("minent", (320, 160), 1.0)
    assert config.compile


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
    ],
)
def test_a_bad_setting_is_named(line, message):
    Path("r.toml").write_text(line)
    with pytest.raises(AdventrtError, match=message):
        resolve_config("r.toml", {})
