import pytest

from tests.surveys.released import IDIOMS, agree, arguments, augmented, function, or_none, traced


@pytest.mark.parametrize("body", IDIOMS)
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning", "ignore::DeprecationWarning")
def test_plain_arrays_behave_in_a_trace_as_outside_one(body):
    assert agree(traced(body), function(body)(*arguments()))


def test_augmented_assignments_give_numpys_result():
    bodies = {body: or_none(function(body), *arguments()) for body in map(augmented, range(100))}
    assert sum(want is not None for want in bodies.values()) > 20
    assert [b for b, want in bodies.items() if want and not agree(traced(b), want)] == []
