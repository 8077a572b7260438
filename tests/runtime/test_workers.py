import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adventrt.runtime.workers import Workers


def overlapped(items, work, count):
    return Workers(count).overlapped(items, work)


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


def test_streams_take_equal_turns_whether_or_not_they_read_ahead():
    workers, order = Workers(1), []

    def stream(name):
        kind = workers.one_by_one if name == "live" else workers.overlapped
        for _ in kind(itertools.repeat(name), lambda _: time.sleep(0.005) or order.append(name)):
            if len(order) > 120:
                break

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(stream, ["a", "b", "live"]))
    assert min(order[15:105].count(name) for name in ("a", "b", "live")) >= 22
