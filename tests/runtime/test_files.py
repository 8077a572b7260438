import logging
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adventrt.runtime import AdventrtError
from adventrt.runtime.console import log, printable
from adventrt.runtime.files import claimed, read_json


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_does_not_keep_its_parent_s_claim():
    Path("out").mkdir()
    (started, starts), (ended, ends) = os.pipe(), os.pipe()
    with claimed(Path("out")):
        if not (child := os.fork()):
            os.write(starts, b".")
            os.read(ended, 1)
            os._exit(0)
        os.read(started, 1)
    try:
        with claimed(Path("out")), pytest.raises(AdventrtError, match="another run"):
            claimed(Path("out")).__enter__()
    finally:
        os.write(ends, b".")
        os.waitpid(child, 0)


@pytest.mark.parametrize("depth", [40, 900, 200_000])
def test_deep_json_is_refused_even_where_it_parses(depth):
    Path("deep.json").write_text('{"format": 1, "receipt": ' + "[" * depth + "]" * depth + "}")
    with pytest.raises(AdventrtError, match="damaged"):
        read_json(Path("deep.json"), 1)


@given(st.text(st.characters(categories=["Cc", "Cs", "L"])))
def test_no_text_steers_a_terminal(text):
    assert all(x in "\t\n" or x.isprintable() for x in printable(text))


def test_a_calling_program_s_log_gets_no_escapes_either(caplog):
    log.log(logging.WARNING, "100% \x1b]0;title\x07")
    assert caplog.messages == ["100% \\x1b]0;title\\x07"]
