import pytest

import gkviz as gk
from tests.surveys.programs import PROGRAMS, check


@pytest.mark.parametrize("name", list(PROGRAMS)[::3])
def test_a_program_runs_as_it_was_written(name):
    check(*PROGRAMS[name])


def test_the_survey_notices_a_gradient_that_is_cut():
    def program(x):
        return x * gk.stop_gradient(x)

    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check(program, lambda rng: (rng.normal(size=3),))
