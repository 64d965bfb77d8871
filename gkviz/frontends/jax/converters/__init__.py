"""What each of JAX's primitives becomes, one family a file."""

from gkviz.frontends.jax.converters import indexing, pointwise, reductions, shapes, windows  # noqa: F401
from gkviz.frontends.jax.converters.registry import CONVERTERS as CONVERTERS
from gkviz.frontends.jax.converters.registry import convert as convert
from gkviz.frontends.jax.converters.registry import literal as literal
