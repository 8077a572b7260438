import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import tiny_bundle

from adventrt.runtime import AdventrtError
from adventrt.runtime.bundle import ONNX, Bundle

KEYS = ["classes", "input_size", "task", "colours", "logits_size", "sha256", "notice", "receipt"]
KEYS += ["baseline", "calibration", "precision", "backend", "align_corners", "resize_filter"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)


def with_value(bundle, key, text):
    content = json.loads((bundle / "model.json").read_text()) | {key: "VALUE"}
    Path("model.json").write_text(json.dumps(content).replace('"VALUE"', text))
    return "."


@pytest.mark.parametrize("depth", [50, 5000, 500_000])
@pytest.mark.parametrize("key", ["receipt", "notice", "calibration"])
def test_a_deeply_nested_manifest_is_called_damaged(bundle, key, depth):
    with pytest.raises(AdventrtError, match="damaged"):
        Bundle.open(with_value(bundle, key, '{"a":' * depth + "0" + "}" * depth))


@given(st.sampled_from(KEYS), VALUES)
def test_any_value_in_a_manifest_opens_or_is_called_damaged(bundle, key, value):
    try:
        Bundle.open(with_value(bundle, key, json.dumps(value))).save_manifest()
    except AdventrtError as error:
        assert "damaged" in str(error)


def test_a_bundle_that_was_replaced_since_it_was_opened_says_so():
    opened = Bundle.open(tiny_bundle("bundle"))
    tiny_bundle("bundle", [np.eye(3)])
    with pytest.raises(AdventrtError, match="replaced"):
        opened.read(ONNX)
