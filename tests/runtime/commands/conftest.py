import shutil
from pathlib import Path

import pytest


@pytest.fixture
def drives(clip):
    Path("drives/deeper").mkdir(parents=True)
    for name in ("a.mp4", "deeper/b.MP4"):
        shutil.copy(clip, Path("drives", name))
    return Path("drives")
