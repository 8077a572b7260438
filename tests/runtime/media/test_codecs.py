from contextlib import closing
from fractions import Fraction
from pathlib import Path

from adventrt.runtime.media import codecs, video_writer


def test_an_encoder_is_used_only_if_it_passes_its_trial(monkeypatch, caplog):
    """Other software encoders stand in for hardware: one that cannot open, then one that can."""
    encoders = {"libx264rgb": {}, "h264": {"preset": "ultrafast"}, "libx264": {}}
    monkeypatch.setattr(video_writer, "ENCODERS", encoders)
    assert codecs.best_codecs.__wrapped__().encoder == "h264"
    with closing(video_writer.open_writer(Path("a.mp4"), 64, 64, Fraction(25), "libx264rgb")):
        assert "using libx264" in caplog.text
