"""Test the lowest and the newest versions that pyproject.toml allows: `make versions`.

`ARGS=lowest` or `ARGS=newest` runs one of them, and `ARGS=quick` the part that CI has time for.
"""

import re
import subprocess
import sys
import tomllib
import venv
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOOLS = ["hypothesis", "mpmath", "nbclient", "onnxruntime", "playwright", "pytest"]
OLD_KERNEL = "ipykernel==6.17.1"  # Colab's, beside IPython 7.34

QUICK = """
    tests/versions tests/ir tests/tracing tests/widgets/test_explorer.py
    tests/runtime/test_executable.py tests/frontends/onnx/test_reader.py
"""
TORCH = """
    tests/frontends/test_torch*.py tests/frontends/test_inductor.py tests/ops/test_aten.py
"""
TESTS = {
    "quick": QUICK,
    "lowest": f"{QUICK} tests/widgets tests/docs/test_course.py",
    "newest": f"{QUICK} {TORCH}",
}


def requirements(*extras):
    """What a user installs with `gkviz[onnx,torch]` and these extras."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    more = (project["optional-dependencies"][extra] for extra in ("onnx", "torch", *extras))
    return [r for r in chain(project["dependencies"], *more) if not r.startswith("gkviz")]


def lowest(requirement):
    floor = re.fullmatch(r"([\w-]+)[>=]=([\d.]+)(,<.*)?", requirement)
    if floor is None:
        sys.exit(f"pyproject.toml gives no lowest version for {requirement}")
    return f"{floor[1]}=={floor[2]}"


def environment(name, packages):
    """A Python with these packages. It is made afresh only when the list has changed."""
    folder = ROOT / ".venv" / "versions" / name
    python, stamp = folder / "bin" / "python", folder / "packages.txt"
    if not stamp.exists() or stamp.read_text().split() != packages:
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        install = [python, "-m", "pip", "install", "--quiet", "--no-compile", "--editable", ROOT]
        subprocess.run([*install, *packages], check=True)
        stamp.write_text("\n".join(packages))
    return python


def passes(run):
    wanted = requirements() if run == "quick" else requirements("lab")
    packages = [*wanted, "transformers"] if run == "newest" else [*map(lowest, wanted), OLD_KERNEL]
    python = environment(run, [*packages, *TOOLS])
    tests = [path for pattern in TESTS[run].split() for path in sorted(ROOT.glob(pattern))]
    print(f"Testing the environment {run!r}", flush=True)
    command = [python, "-m", "pytest", "--quiet", *tests]
    return subprocess.run(command, cwd=ROOT, check=False).returncode == 0


if __name__ == "__main__":
    runs = sys.argv[1:] or ["lowest", "newest"]
    if not set(runs) <= TESTS.keys():
        sys.exit(f"ARGS takes any of: {' '.join(TESTS)}")
    failed = [run for run in runs if not passes(run)]
    sys.exit(f"Failed: {' and '.join(failed)}" if failed else 0)
