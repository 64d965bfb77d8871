"""`gkviz lab`: JupyterLab on a writable copy of the notebooks."""

from __future__ import annotations

import argparse
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from gkviz.errors import GkvizError
from gkviz.files.replacing import write_bytes

SUMMARY = "open JupyterLab on a copy of the notebooks"
DESCRIPTION = "Open JupyterLab on the tour. Other options, such as --port, go to JupyterLab."
EXAMPLES = ["gkviz lab", "gkviz lab --dir lessons --port=9999 --no-browser"]

_TOUR = "01-tour.ipynb"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(passed_on=[])
    parser.add_argument(
        "--dir",
        type=Path,
        default=Path("gkviz-notebooks"),
        help="where the notebooks go; those already there are kept (default: %(default)s)",
    )


def run(options: argparse.Namespace) -> int:
    folder, jupyter_options = options.dir, options.passed_on
    if importlib.util.find_spec("jupyterlab") is None:
        raise GkvizError("JupyterLab is not installed", "Run: pip install jupyterlab")
    copied = _copy_notebooks(folder)
    if copied:  # JupyterLab shows no stored picture of a notebook that it does not trust
        trust = "from nbformat.sign import TrustNotebookApp as App; App.launch_instance()"
        subprocess.run([sys.executable, "-c", trust, *copied], capture_output=True, check=False)
    as_root = ["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    # Without a browser JupyterLab ignores a file argument, but its printed link takes this one.
    places = [f"--ServerApp.root_dir={folder.resolve()}", f"--LabApp.default_url=/lab/tree/{_TOUR}"]
    command = [sys.executable, "-m", "jupyterlab", *places, *as_root, *jupyter_options]
    if os.name == "posix":
        os.execv(sys.executable, command)  # so that Ctrl-C reaches JupyterLab alone
    return subprocess.call(command)


def _copy_notebooks(folder: Path) -> list[Path]:
    """Copy the notebooks that `folder` lacks. One that is there may hold the user's edits."""
    package = Path(__file__).parents[1]
    shipped = (
        package / "notebooks" if (package / "notebooks").is_dir() else package.parent / "notebooks"
    )
    missing = [
        path for path in sorted(shipped.glob("*.ipynb")) if not (folder / path.name).exists()
    ]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in missing:
            write_bytes(folder / path.name, path.read_bytes())
    except (GkvizError, OSError) as error:
        cause = error.problem if isinstance(error, GkvizError) else error.strerror
        problem = f"cannot write the notebooks to {folder}: {cause}"
        raise GkvizError(problem, "Choose another folder with --dir.") from None
    return [folder / path.name for path in missing]
