import random
from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from adventrt.runtime.monitor.choosing import most_useful
from adventrt.runtime.monitor.ranking import Candidate

STREET = {"road": 0.6, "sky": 0.4}


def frame(index, shares=STREET, score=0.2, brightness=100, signature=None):
    signature = random.Random(index).getrandbits(128) if signature is None else signature
    return Candidate(score, signature, "drive", index, float(index), None, shares, (brightness, 9))


def test_a_rare_class_is_chosen_before_more_of_the_hardest_frames():
    hard = [frame(index, score=0.5) for index in range(50)]
    cyclist = frame(50, {"road": 0.58, "sky": 0.4, "cyclist": 0.02}, score=0.1)
    assert cyclist in most_useful([*hard, cyclist], 2)


def test_an_easy_kind_of_scene_gets_a_place_beside_a_hard_one():
    night = [frame(index, score=0.4, brightness=20) for index in range(30)]
    day = [frame(index, score=0.2) for index in range(30, 60)]
    assert {x.light[0] for x in most_useful(night + day, 2)} == {20, 100}


def test_of_frames_that_hold_the_same_the_more_doubtful_is_chosen():
    assert most_useful([frame(0), frame(1, score=0.3), frame(2)], 1)[0].index == 1


@given(st.integers(0, 1000), st.integers(0, 30), st.integers(1, 40))
def test_it_fills_the_set_with_frames_that_repeat_no_other(seed, count, most):
    rng = random.Random(seed)
    looks = [rng.getrandbits(128) for _ in range(12)]
    frames = [
        frame(index, rng.choice([{}, STREET]), rng.choice([0, 1]), signature=rng.choice(looks))
        for index in range(count)
    ]
    chosen = most_useful(frames, most)
    assert len(chosen) == min(most, len({x.signature for x in frames}))
    assert not any(a.repeats(b) for a, b in combinations(chosen, 2))
