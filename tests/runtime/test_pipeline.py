import itertools
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adventrt.runtime.pipeline import overlapped


@settings(max_examples=25)
@given(st.lists(st.floats(0, 0.002), max_size=20), st.integers(1, 4))
def test_results_keep_their_order(delays, workers):
    assert list(overlapped(delays, lambda delay: time.sleep(delay) or delay, workers)) == delays


def test_work_overlaps():
    both = threading.Barrier(2, timeout=20)
    assert sorted(overlapped(range(2), lambda _: both.wait(), 2)) == [0, 1]


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_reading_stays_a_few_items_ahead_and_stops_on_close(workers):
    counter = itertools.count()
    results = overlapped(counter, str, workers)
    assert next(results) == "0"
    time.sleep(0.05)
    results.close()
    assert next(counter) <= workers + 5


def test_an_error_comes_after_the_results_before_it():
    for items, work in (((1 // x for x in (1, 1, 0)), int), ((1, 1, 0), lambda x: 1 // x)):
        results = overlapped(items, work, 2)
        assert [next(results), next(results)] == [1, 1]
        with pytest.raises(ZeroDivisionError):
            next(results)
