"""What a card draws of a value is the array's, and its Python gives that array."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

import gkviz as gk
from gkviz.debug.profiling.previews import preview
from tests.claims.reading import card_of, having, section, selects, text

rng = np.random.default_rng(0)


def card(fn, *args, name, view="graph"):
    return card_of(gk.explore(fn, *args)._bench.navigator(view), name)


def pixels(image):
    data = base64.b64decode(image.get("src").partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGBA"))


def test_a_histogram_counts_as_numpy_does():
    x = rng.normal(size=(30, 40))
    x[0, :3] = np.nan, np.inf, -np.inf
    expected, _ = np.histogram(x[np.isfinite(x)], 32)
    assert preview(np, x).histogram.counts.tolist() == expected.tolist()
    labels = rng.integers(-2, 5, 100)
    assert preview(np, labels).histogram.counts.tolist() == np.bincount(labels + 2).tolist()
    assert preview(np, np.array([-1.7e308, 0, 1.7e308])).histogram.counts[[0, 16, 31]].all()
    assert preview(np, np.full(50, np.nan)).histogram is None


def test_a_sample_is_fair_and_labelled():
    x = np.zeros((1 << 16, 4), "float32")
    x[:, 1] = 1  # a stride would see none of these
    said = text(card(lambda x: x + 0, x, name="x"))
    assert "Histogram of 262,144 elements, from a sample of 65,536; 75% are 0" in said
    assert "Heat map of [::1024, :], sampled" in said


def test_each_head_has_its_heat_map():
    scores = np.tril(np.ones((2, 6, 12, 12), "float32"))
    scores[0, 1, 5, 2], scores[0, 2, 3, 1] = np.nan, -1
    shown = card(lambda scores: scores * 2, scores, name="scores")
    heads = np.array(list(map(pixels, having(shown, "gk-heat"))))
    assert ((heads[..., 3] > 0) == (scores[0, :4] != 0)).all()
    assert np.argwhere(heads[..., 1] < 50).tolist() == [[1, 5, 2]]  # red
    assert np.argwhere((heads[..., 2] > 200) & (heads[..., 3] > 0)).tolist() == [[2, 3, 1]]  # blue
    assert "[0, :4, :, :]" in text(shown)
    assert "1 NaN" in text(shown)
    assert having(shown, "gk-not-finite")


@pytest.mark.parametrize(
    ("shape", "planes"),
    [
        ((8, 9, 3), lambda x: np.moveaxis(x, -1, 0)),
        ((2, 8, 8, 16), lambda x: np.moveaxis(x[0, ..., :4], -1, 0)),
        ((2, 3, 80, 8), lambda x: x[0, :, ::2]),
        ((3, 1, 8, 9), lambda x: x[:, 0]),
    ],
)
def test_an_image_is_drawn_by_channel(shape, planes):
    x = rng.integers(2, size=shape).astype(bool)
    assert (preview(np, x).planes.shades == 127 * planes(x)).all()


def model(x):
    h = np.tanh(x)
    a, b = h * 2, h + 1

    def step(c, row):
        z = c + row
        return z, None

    total, _ = gk.scan(step, x[0], a * b)
    loss = total.sum()
    return loss


def test_a_card_links_to_the_readers():
    readers = section(card(model, np.ones((3, 2)), name="h"), "Read by")
    assert [text(link) for link in having(readers, "gk-link")] == ["a", "b"]
    assert all(map(selects, having(readers, "gk-link")))


@pytest.mark.parametrize(
    ("view", "name", "expected"),
    [
        ("graph", "h", np.tanh),
        ("graph", "z", lambda x: x[0] + np.cumsum(2 * np.tanh(x) * (np.tanh(x) + 1), 0)),
        ("gradient", "h_grad", lambda x: 4 * np.tanh(x) + 2),
    ],
)
def test_a_cards_python_gives_the_value(view, name, expected):
    names = {"gk": gk, "model": model, "x": rng.normal(size=(3, 2))}
    exec("explorer = gk.explore(model, x)", names)
    shown = card_of(names["explorer"]._bench.navigator(view), name)
    code = text(having(section(shown, "In Python"), "gk-code")[0])
    exec(re.sub(r"(.*)\Z", r"part = \1", code, count=1), names)
    np.testing.assert_allclose(names["part"](names["x"])[0], expected(names["x"]))
