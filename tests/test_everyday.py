"""Model-written functions from many fields, made with no thought of a compiler, run unchanged."""

import arbelos as ab
import pytest
from behaviour import assert_alike, outcome
from everyday import CASES


@pytest.mark.parametrize("name", CASES)
def test_results_output_and_state_are_pythons(name):
    (plain, calls), (other, same_calls) = CASES[name](), CASES[name]()
    compiled = ab.compile(other)
    for args, same in zip(calls, same_calls, strict=True):
        assert_alike(outcome(compiled, same, other), outcome(plain, args, plain))
