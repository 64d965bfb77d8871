import functools
import random
import threading
import warnings
from random import gauss

import numpy as np
import pytest
from numpy.random import rand

import gkviz as gk

X = np.ones(3)
RNG, LEGACY, PYTHONS = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)


def by_the_module(x):
    mask = np.random.rand(*x.shape) > 0.5  # draws
    return x * mask


def by_an_imported_name(x):
    mask = rand(3)  # draws
    return x * mask


def by_python(x):
    scale = random.random()  # draws
    return x * scale


def by_pythons_imported_name(x):
    scale = gauss(0, 1)  # draws
    return x * scale


def by_a_fresh_generator(x, seed=None):
    rng = np.random.default_rng(seed)  # draws
    return x * rng.random(3)


def noise():
    return RNG.normal(size=3)  # draws


def in_a_helper(x):
    return x + noise()


def by_a_random_state(x):
    noise = LEGACY.randn(3)  # draws
    return x + noise


def by_a_default(x, source=PYTHONS):
    scale = source.random()  # draws
    return x * scale


def by_an_argument(x, generator):
    noise = generator.random(3)  # draws
    return x + noise


def after_another_is_seeded(x):
    random.seed(0)
    fixed = np.random.default_rng(0).random(3)
    return x * fixed * np.random.rand(3)  # draws


class Dropout:
    def __init__(self, rng):
        self.rng = rng

    def forward(self, x):
        mask = self.rng.random(3) > 0.5  # draws
        return x * mask


class Net:
    def __init__(self):
        self.layers = [Dropout(np.random.default_rng(0))]

    def __call__(self, x):
        for layer in self.layers:
            x = layer.forward(x)
        return x


@pytest.mark.parametrize(
    ("fn", "more"),
    [
        (by_the_module, ()),
        (by_an_imported_name, ()),
        (by_python, ()),
        (by_pythons_imported_name, ()),
        (by_a_fresh_generator, ()),
        (in_a_helper, ()),
        (by_a_random_state, ()),
        (by_a_default, ()),
        (by_an_argument, (np.random.default_rng(0),)),
        (functools.partial(by_an_argument, generator=np.random.default_rng(0)), ()),
        (after_another_is_seeded, ()),
        (Net(), ()),
    ],
)
def test_a_draw_warns_once_and_names_its_line(fn, more):
    with pytest.warns(UserWarning, match="happens once") as caught:
        graph = gk.trace(fn, X, *more)
    (warning,) = caught
    with open(__file__) as file:
        line = file.readlines()[warning.lineno - 1].strip()
    assert warning.filename == __file__
    assert line.endswith("# draws")
    assert line in str(warning.message)
    np.testing.assert_array_equal(graph(X), graph(X))


def seeds_the_module(x):
    np.random.seed(0)
    return x * np.random.rand(3)


def seeds_a_generator(x):
    LEGACY.seed(1)
    return x * LEGACY.rand(3)


def does_not_take_the_branch(x, training=False):
    return x * np.random.rand(3) * RNG.random(3) if training else x * 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "fn",
    [
        seeds_the_module,
        seeds_a_generator,
        does_not_take_the_branch,
        functools.partial(by_a_fresh_generator, seed=3),
        lambda x: x * np.random.RandomState(0).rand(3),
    ],
)
def test_a_function_that_gives_the_same_every_time_does_not_warn(fn):
    np.testing.assert_array_equal(gk.trace(fn, X)(X), fn(X))


def test_the_numbers_drawn_are_those_that_the_function_draws():
    np.random.seed(5)
    wanted, following = by_the_module(X), np.random.rand()
    np.random.seed(5)
    with pytest.warns(UserWarning, match="numpy.random.rand"):
        graph = gk.trace(by_the_module, X)
    np.testing.assert_array_equal(graph(X), wanted)
    assert np.random.rand() == following


def test_another_threads_draws_are_not_the_traces():
    drawn = []
    thread = threading.Thread(target=lambda: drawn.append(np.random.rand() + RNG.random()))

    def waits(x):
        thread.start()
        thread.join()
        return x * 2

    with warnings.catch_warnings(action="error"):
        gk.trace(waits, X)
    assert len(drawn) == 1


def test_the_modules_are_left_as_they_were_even_by_a_failed_trace():
    before = dict(vars(np.random)), dict(vars(random))
    with pytest.raises(ZeroDivisionError):
        gk.trace(lambda x: gk.trace(gk.exp, X) and 1 / 0, X)
    assert (vars(np.random), vars(random)) == before
    assert np.random.rand is rand
