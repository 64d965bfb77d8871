"""gkviz as a newcomer gets it: installed away from this checkout, with no Graphviz."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import onnx
import pytest
from playwright.sync_api import expect

from gkviz import cli
from tests.browser import ROOT, WatchedPage, box, chromium, show_view
from tests.docs.notebooks import NOTEBOOKS
from tests.frontends.onnx.checks import LINEAR, parse
from tests.models import minilm_path

COURSE = [path.name for path in NOTEBOOKS]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """An empty Python, and a git repository of the files that this checkout would commit."""
    folder = tmp_path_factory.mktemp("install")
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    for name in run("git", "ls-files", "-co", "--exclude-standard", "-z", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / "repo" / name)
    who = [
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.org",
        "-c",
        "commit.gpgsign=false",
    ]
    for step in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        run("git", *who, *step, cwd=folder / "repo")
    venv.create(folder / "env", with_pip=True)
    probe = [
        folder / "env/bin/pip",
        "download",
        "--no-deps",
        "--retries=1",
        "-d",
        folder,
        "hatchling",
    ]
    if subprocess.run(probe, capture_output=True, check=False).returncode:
        pytest.skip("pip cannot reach a package index")
    return folder


def install_and_show(folder, requirement, model):
    scripts = folder / "env" / "bin"
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(
        [scripts / "pip", "uninstall", "-y", "gkviz"],
        capture_output=True,
        env=clean,
        cwd=folder,
        check=False,
    )
    run(scripts / "pip", "install", "--no-compile", requirement, env=clean, cwd=folder)
    run(
        scripts / "gkviz",
        "show",
        model,
        "-o",
        "page.html",
        env={**clean, "PATH": str(scripts)},
        cwd=folder,
    )
    shipped = (folder / "env").glob("lib/*/site-packages/gkviz/notebooks/*.ipynb")
    assert sorted(path.name for path in shipped) == COURSE
    return (folder / "page.html").as_uri()


def test_from_a_wheel(environment):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", environment, environment / "repo")
    (wheel,) = environment.glob("gkviz-*.whl")
    address = install_and_show(environment, f"{wheel}[onnx]", minilm_path())
    with chromium() as browser:
        watched = WatchedPage(browser, offline=True)
        watched.page.goto(address)
        widget = watched.page.locator(".gkviz-live")
        for view in ("Gradient", "Fusion", "Graph"):
            show_view(widget, view)
            widget.locator(".gk-pager", has_text="▸").first.click()
            widget.locator(".gk-line", has_text="layer.1").first.wait_for()
        box(widget, "intermediate").click()
        box(widget, "dense").click()
        box(widget, "matmul").click()
        expect(widget.locator(".gk-details")).to_contain_text("float32[384, 1536]")
        assert watched.faults == []


def test_from_a_git_url(environment):
    onnx.save(parse(LINEAR), environment / "model.onnx")
    url = f"gkviz[onnx] @ git+file://localhost{environment / 'repo'}"
    address = install_and_show(environment, url, "model.onnx")
    with chromium() as browser:
        watched = WatchedPage(browser, offline=True)
        watched.page.goto(address)
        expect(box(watched.page.locator(".gkviz-live"), "y = mul")).to_be_visible()
        assert watched.faults == []


def test_lab_keeps_the_users_edits(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(os, "execv", lambda program, command: sys.exit(started.append(command)))
    tour = Path(tmp_path / "01-tour.ipynb")
    tour.write_text("edited")
    with pytest.raises(SystemExit):
        cli.main(["lab", "--dir", str(tmp_path), "--port=9999"])
    assert tour.read_text() == "edited"
    assert sorted(path.name for path in tmp_path.glob("*.ipynb")) == COURSE
    assert "--port=9999" in started[0]
