"""The command line: `gkviz lab` and `gkviz show`."""

from __future__ import annotations

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from gkviz.errors import GkvizError
from gkviz.widgets.explore import explore

_TOUR = "01-tour.ipynb"


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, extra = parser.parse_known_args(argv)
    try:
        if options.command == "lab":
            return _lab(options.dir, extra)
        if extra:
            parser.error(f"unrecognized arguments: {' '.join(extra)}")
        output = options.output or Path(f"{options.model.stem}.html")
        explorer = explore(options.model)
        explorer.view = options.view
        explorer.save(output)
        print(f"Wrote {output}")
        return 0
    except GkvizError as error:
        print("gkviz:", *(line.strip() for line in str(error).splitlines()), file=sys.stderr)
        return 1


def _parser() -> argparse.ArgumentParser:
    from gkviz.views.workbench import VIEWS

    parser = argparse.ArgumentParser(prog="gkviz", description="Explore tensor programs.")
    parser.add_argument("--version", action="version", version=f"gkviz {version('gkviz')}")
    commands = parser.add_subparsers(dest="command", required=True)
    lab = commands.add_parser(
        "lab",
        allow_abbrev=False,
        help="open JupyterLab on a copy of the notebooks",
        description="Open JupyterLab on the tour. Other options, such as --port, go to JupyterLab.",
    )
    lab.add_argument(
        "--dir",
        type=Path,
        default=Path("gkviz-notebooks"),
        help="where the notebooks go; those already there are kept (default: %(default)s)",
    )
    show = commands.add_parser(
        "show",
        help="write a model as an offline page or a figure",
        description="Write a model's views as one offline HTML page, or one view as an SVG figure.",
    )
    show.add_argument("model", type=Path, metavar="MODEL", help="an .onnx file")
    show.add_argument(
        "-o", "--output", type=Path, help="an .html or .svg file (default: the model's name, .html)"
    )
    show.add_argument("--view", choices=VIEWS, default="graph", help="the view to open on, or draw")
    return parser


def _lab(folder: Path, jupyter_options: Sequence[str]) -> int:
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
    package = Path(__file__).parent
    shipped = (
        package / "notebooks" if (package / "notebooks").is_dir() else package.parent / "notebooks"
    )
    missing = [
        path for path in sorted(shipped.glob("*.ipynb")) if not (folder / path.name).exists()
    ]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return [shutil.copyfile(path, folder / path.name) for path in missing]
    except OSError as error:
        problem = f"cannot write the notebooks to {folder}: {error.strerror}"
        raise GkvizError(problem, "Choose another folder with --dir.") from None
