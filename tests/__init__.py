"""A regular package, since IPython 7 puts another one called `tests` on a kernel's path."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # before any test imports ONNX Runtime
