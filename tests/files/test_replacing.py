"""No write, by any route, harms the old file when it fails."""

import os
import stat
import subprocess
import sys
import threading

import pytest

import gkviz as gk

GRAPH = gk.trace(gk.tanh, gk.spec(3))

# The kernel itself refuses each write, once the file has 100 bytes.
ON_A_FULL_DISK = """
import resource
import gkviz as gk
from gkviz import cli

graph = gk.load("m.gkviz")
explorer = gk.explore(graph)
explorer.to_svg()
resource.setrlimit(resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))
for thing, name in [(graph, "old.gkviz"), (explorer, "old.svg"), (explorer, "old.html")]:
    try:
        thing.save(name)
    except gk.GkvizError as error:
        print(error.problem)
for line in ["show m.gkviz -o old.html", "diff m.gkviz m.gkviz -o old.svg", "lab --dir ."]:
    assert cli.main(line.split()) == 1
"""


@pytest.fixture(scope="module")
def explorer():
    return gk.explore(GRAPH)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_full_disk(tmp_path, request):
    GRAPH.save(tmp_path / "m.gkviz")
    for suffix in ("gkviz", "svg", "html"):
        (tmp_path / f"old.{suffix}").write_text("precious " * 100)
    before, command = contents(tmp_path), [sys.executable, "-B", "-c", ON_A_FULL_DISK]
    env = {**os.environ, "PYTHONPATH": str(request.config.rootpath)}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (done.stdout + done.stderr).count("File too large") == 6
    assert contents(tmp_path) == before


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_an_interrupt(explorer, tmp_path, monkeypatch, step):
    def interrupt(*args):
        raise KeyboardInterrupt

    (tmp_path / "old.svg").write_text("precious")
    monkeypatch.setattr(os, step, interrupt)
    with pytest.raises(KeyboardInterrupt):
        explorer.save(tmp_path / "old.svg")
    assert contents(tmp_path) == {"old.svg": b"precious"}


def test_links_modes_and_owners_are_kept(explorer, tmp_path):
    real, link = tmp_path / "real", tmp_path / "link.svg"
    real.touch(0o640)
    if os.geteuid() == 0:
        os.chown(real, 1234, 1234)
    before = real.stat()
    link.symlink_to(real)
    explorer.save(link)
    assert link.is_symlink() and real.read_text("utf-8") == explorer.to_svg()
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    assert (real.stat().st_uid, real.stat().st_gid) == (before.st_uid, before.st_gid)


def test_a_pipe_and_standard_output_are_written_to(explorer, tmp_path, capfd):
    pipe, link, read = tmp_path / "pipe.svg", tmp_path / "out.svg", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: read.append(pipe.read_text("utf-8")), daemon=True)
    reader.start()
    explorer.save(pipe)
    reader.join(10)
    link.symlink_to("/dev/stdout")
    explorer.save(link)
    assert read == [capfd.readouterr().out] == [explorer.to_svg()]


@pytest.mark.parametrize("path", [None, 3, ["a.svg"], b"a.svg", "", "a\0.svg", "\ud800.svg"])
def test_what_is_no_path(explorer, path):
    for thing in (explorer, GRAPH):
        with pytest.raises(gk.GkvizError, match="is not a path"):
            thing.save(path)
