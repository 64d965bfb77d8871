"""The explorer on large graphs: its first picture, opening a group, and its frame rate."""

import os
import sys
import tempfile
import time
from pathlib import Path

import gkviz as gk
from tests.benchmarks.scaling import deep_model, small_and_large
from tests.benchmarks.timing import print_table

# Moves the picture once in each frame, and gives the frames a second.
MOVE = """async (pane, zooming) => {
  pane.focus();
  const frame = () => new Promise(requestAnimationFrame);
  const start = await frame(), count = 180;
  for (let i = 0; i < count; i++) {
    const turn = { deltaY: i % 60 < 30 ? 8 : -8, ctrlKey: zooming, clientX: 400, clientY: 300 };
    pane.dispatchEvent(new WheelEvent("wheel", turn));
    await frame();
  }
  return (1000 * count) / ((await frame()) - start);
}"""


def cpu_seconds(work):
    """Those of Graphviz count too."""
    start, children = time.process_time(), os.times()
    work()
    spent = sum(os.times()[2:4]) - sum(children[2:4])
    return time.process_time() - start + spent


def trial(nodes, scoped):
    graph, shown = gk.trace(*deep_model(nodes, scoped)), []
    first = cpu_seconds(lambda: shown.append(gk.explore(graph)) or shown[0].to_svg())
    explorer, openings = shown[0], []
    navigator = explorer._bench.navigator("graph")
    chain = navigator.view.diagrams[0].item(graph.nodes[nodes // 2].name).chain()[:0:-1]
    for group in chain:  # a stack closes, opens again, and turns to a block
        for _ in range(1 + (group.key in navigator.opened)):
            openings.append(cpu_seconds(lambda key=group.key: explorer._serve({"toggle": key})))
    return first, max(openings)


def frame_rates():
    """In JupyterLab, with as many groups open as the explorer allows."""
    from gkviz.views.navigator import MOST_BOXES
    from tests.browser import Notebook, chromium, lab_server, write_notebook

    cell = f"""
import gkviz as gk
from tests.benchmarks.scaling import deep_model
graph = gk.trace(*deep_model(10_000, True))
explorer = gk.explore(graph)
navigator = explorer._bench.navigator("graph")
navigator.toggle(next(group.spread.key for group in navigator.groups.values() if group.spread))
for node in graph.nodes[::10]:
    explorer.selected = node.name
    if explorer.to_svg().count('class="gk-box') > {MOST_BOXES} - 60:
        break
explorer"""
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        write_notebook(Path(folder, "large.ipynb"), cell)
        with lab_server(Path(folder)) as address:
            widget = Notebook(browser, address, "large.ipynb").explorer(0)
            pane, rates = widget.locator(".gk-pane"), {}
            rates["Panning"] = pane.evaluate(MOVE, False)
            rates["Zooming"] = pane.evaluate(MOVE, True)
            widget.get_by_title("Show the whole picture").click()
            rates["Zooming, with all in view"] = pane.evaluate(MOVE, True)
            return widget.locator(".gk-box").count(), rates


def main():
    rows = []
    for kind in ("scopes", "no scopes"):
        small, large = small_and_large(__spec__.name, kind)
        for label, a, b in zip(["First picture", "Opening a group"], small, large, strict=True):
            rows.append([f"{label}, {kind}", f"{a:.2f}", f"{b:.2f}", f"{b / a:.1f}"])
    print_table(["CPU time, s", "10,000 nodes", "100,000 nodes", "Ratio"], rows)
    boxes, rates = frame_rates()
    print()
    rows = [[label, f"{rate:.0f}"] for label, rate in rates.items()]
    print_table([f"10,000 nodes, {boxes} boxes drawn", "Frames a second"], rows)


if __name__ == "__main__":
    print(*trial(int(sys.argv[1]), sys.argv[2] == "scopes")) if sys.argv[1:] else main()
