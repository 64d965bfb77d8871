"""A slice of the survey of Flax models."""

import pytest

from tests.surveys.flax import MODELS, compare


@pytest.mark.parametrize("kind", ["transformer", "convolutional", "recurrent"])
def test_a_linen_model_matches_jax_with_no_foreign_call(kind):
    compare(*MODELS[f"linen {kind}"](), saved=False)
