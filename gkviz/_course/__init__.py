"""What the notebooks import besides gkviz. It is no part of the public API.

The checks of the exercises are here, and not in the notebooks, so that no cell shows an answer.
"""

from gkviz._course import compiling, differentiating, tracing  # noqa: F401  (they list their checks)
from gkviz._course.extras import has as has
from gkviz._course.extras import needs as needs
from gkviz._course.marking import check as check
