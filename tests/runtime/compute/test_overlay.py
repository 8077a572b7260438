import numpy as np
import pytest
from making import tiny_bundle

from adventrt.runtime.bundle import Bundle
from adventrt.runtime.compute import lettering
from adventrt.runtime.compute.overlay import OverlayLayout
from adventrt.runtime.frames import Box, Frame

FRAME = Frame(np.zeros((180, 320, 3), np.uint8))


def drawn(name):
    """The legend, and a box's tag."""
    layout = OverlayLayout.of(Bundle.open(tiny_bundle("bundle", classes=(name, "b", "c"))), FRAME)
    canvas = layout.background.copy()
    box = Box(0, name, 0.9, 0.1, (20, 40, 90, 90))
    layout.draw_boxes(canvas, [box], [(0, 0, 142)], FRAME.shape)
    return layout.background, canvas[:180]


@pytest.mark.parametrize("pair", [("Straße", "Straöe"), ("дорога", "трасса"), ("οδός", "όδος")])
def test_letters_beyond_ascii_are_drawn_as_themselves_with_no_system_font(pair, monkeypatch):
    monkeypatch.setenv("PATH", "")
    for one, other in zip(*map(drawn, pair), strict=True):
        assert not np.array_equal(one, other)


def test_a_name_that_no_font_has_is_shown_as_its_id(monkeypatch):
    monkeypatch.setenv("PATH", "")
    expected = lettering.lettering("class 3", 17)
    np.testing.assert_array_equal(lettering.class_lettering("歩行者", 3, 17), expected)


@pytest.mark.parametrize("corners", [(0, 0, 5, 5), (318, 178, 320, 180), (0, 179, 320, 180)])
def test_a_long_tag_at_any_edge_stays_in_its_panel(bundle, corners):
    layout = OverlayLayout.of(Bundle.open(bundle), FRAME)
    canvas = layout.background.copy()
    layout.draw_boxes(canvas, [Box(0, "long " * 40, 1, 0, corners)], [(255, 0, 0)], FRAME.shape)
    changed = (canvas != layout.background)[: layout.height]
    assert changed[:180, :320].any() and changed.sum() == changed[:180, :320].sum()
