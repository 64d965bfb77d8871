/** The middle of the explorer: a view's panes, table or board, and the marks of the selection. */

const MARKS = ["gk-selected", "gk-related", "gk-touched", "gk-blocks"];

export class Stage {
  /** @param {import("./explorer.js").Explorer} explorer */
  constructor(explorer) {
    this.explorer = explorer;
    /** @type {Map<string, {panes: Viewport[], table: Table}>} each view keeps its pan and order */
    this.views = new Map();
    this.panes = [];
    this.lines = [];
    this.focus = {};
    this.anchor = null;
    this.centring = false;
    this.overlay = svg("svg", { class: "gk-overlay" });
    this.failure = html("div", { class: "gk-failure" });
    this.board = html("div", { class: "gk-board" });
    this.element = html("div", { class: "gk-stage" });
    this.element.addEventListener("keydown", (event) => this.key(event));
    this.resizing = new ResizeObserver(() => this.settle(false));
    this.resizing.observe(this.element);
  }

  destroy() {
    this.resizing.disconnect();
  }

  wasDragged(target) {
    return this.panes.some((pane) => pane.canvas.contains(target) && pane.dragged);
  }

  toggle(key) {
    this.anchor = key;
    this.explorer.channel.send({ toggle: key });
  }

  show(frame, drawn, focus, isNewFocus) {
    const key = JSON.stringify([frame.view, frame.variant]);
    if (!this.views.has(key)) this.views.set(key, { panes: [], table: new Table(this.explorer) });
    const { panes, table } = this.views.get(key);
    const onMove = () => drawLines(this.overlay, this.lines);
    while (panes.length < drawn.length) panes.push(new Viewport(onMove));
    const switched = panes[0] !== this.panes[0];
    this.lines = [];
    this.focus = focus;
    this.panes = panes.slice(0, drawn.length);
    setHtml(this.failure, frame.error ?? "");
    const parts = [this.overlay, ...this.panes.map((pane) => pane.element)];
    if (frame.error) parts.push(this.failure);
    if (frame.table) parts.push(table.element);
    const board = drawn[0]?.board || frame.board;
    if (board) parts.push(this.board);
    const { children } = this.element;
    if (parts.length !== children.length || parts.some((part, i) => part !== children[i])) {
      this.element.replaceChildren(...parts);
    }
    if (frame.table) table.show(frame.table, focus.rows ?? [], isNewFocus);
    const scrolled = this.board.querySelector(".gk-by-module > .gk-scrolls")?.scrollTop;
    setControls(this.board, board ?? "");
    this.board.querySelector(".gk-by-module > .gk-scrolls")?.scrollTo({ top: scrolled });
    this.markRows(focus.rows ?? [], isNewFocus);
    drawn.forEach((pane, index) => panes[index].show(pane, this.anchor));
    this.settle(switched || isNewFocus);
  }

  /** The parts of a board that go with the selection. */
  markRows(rows, reveal) {
    for (const part of this.board.querySelectorAll("[data-row]")) {
      const isCurrent = rows.includes(data(part, "row"));
      part.classList.toggle("gk-current", isCurrent);
      if (isCurrent && reveal) scrollWithin(part.closest(".gk-scrolls"), part);
    }
  }

  /** Panes side by side open at one zoom. */
  settle(reveal) {
    const fresh = this.panes.some((pane) => !pane.placed);
    const scale = Math.min(...this.panes.map((pane) => pane.openingScale()));
    for (const pane of this.panes) pane.settle(scale);
    this.mark(this.focus, reveal || fresh);
    this.dim();
  }

  /** While the user steps, what has not run yet is faint. */
  dim() {
    const step = this.explorer.stepper.current ?? Infinity;
    for (const item of this.element.querySelectorAll("[data-step]")) {
      item.classList.toggle("gk-pending", data(item, "step") > step);
    }
  }

  /** The innermost item of an address that is in view: a closed group stands for what it holds. */
  locate([index, ...keys]) {
    const pane = this.panes[index];
    const item = keys.map((key) => pane?.items.get(key)).find(Boolean);
    return item && { pane, item };
  }

  mark({ selected = [], related = [], lines = [] }, reveal) {
    for (const mark of MARKS) {
      for (const item of this.element.querySelectorAll(`g.${mark}`)) item.classList.remove(mark);
    }
    const found = (addresses) => addresses.map((address) => this.locate(address)).filter(Boolean);
    for (const { item } of found(related)) item.classList.add("gk-related");
    for (const { pane, item } of found(selected)) {
      item.classList.add("gk-selected");
      for (const edge of pane.edgesAt(item)) edge.classList.add("gk-touched");
    }
    this.lines = this.panes.flatMap(stubLines);
    for (const [start, end, style] of lines) {
      const [from, to] = [this.locate(start), this.locate(end)];
      if (!from || !to || from.item === to.item) continue;
      const drawn = from.pane.edgesAt(from.item).find((e) => to.pane.edgesAt(to.item).includes(e));
      if (drawn) drawn.classList.add("gk-blocks");
      else this.lines.push([from, to, style]);
    }
    for (const pane of reveal ? this.panes : []) {
      const first = found([...selected, ...related]).find((end) => end.pane === pane);
      if (first) pane.reveal(first.item, this.centring);
    }
    drawLines(this.overlay, this.lines);
  }

  /** Up and down walk through the boxes, Enter opens a group, Backspace closes it. */
  key(event) {
    const pane = this.panes.find(({ element }) => element === event.target);
    if (!pane || event.ctrlKey || event.metaKey || event.altKey) return;
    const actions = {
      ArrowDown: () => this.walk(pane, 1, event.shiftKey),
      ArrowUp: () => this.walk(pane, -1, event.shiftKey),
      Enter: () => this.cursor?.querySelector(".gk-button") && this.toggle(data(this.cursor, "key")),
      Backspace: () => this.anchor && this.toggle(this.anchor),
      Escape: () => pane.element.blur(),
      "+": () => pane.zoomBy(1.25),
      "-": () => pane.zoomBy(0.8),
      0: () => pane.fit(),
    };
    if (!(event.key in actions)) return;
    actions[event.key]();
    event.preventDefault();
    event.stopPropagation();
  }

  walk(pane, direction, add) {
    const place = (item) => pane.bounds(data(item, "key"));
    const boxes = [...pane.content.querySelectorAll(".gk-box")];
    boxes.sort((a, b) => place(a).y - place(b).y || place(a).x - place(b).x);
    const from = [this.cursor, pane.content.querySelector(".gk-box.gk-selected")];
    const next = boxes[boxes.indexOf(from.find((box) => boxes.includes(box))) + direction];
    if (!next) return;
    this.cursor?.classList.remove("gk-cursor");
    this.cursor = next;
    next.classList.add("gk-cursor");
    pane.reveal(next);
    if (next.hasAttribute("data-selects")) this.explorer.select(data(next, "selects"), { add });
  }
}

/** `scrollIntoView` would move the notebook as well. */
function scrollWithin(area, part) {
  const [outer, inner] = [area, part].map((element) => element.getBoundingClientRect());
  const [above, below] = [inner.top - outer.top - 40, inner.bottom - outer.bottom + 12];
  area.scrollTop += above < 0 ? above : Math.min(Math.max(below, 0), above);
}

/** The long edges of the selected boxes, which the picture shows only as stubs. */
function stubLines(pane) {
  return [...pane.content.querySelectorAll("[data-source]")]
    .map((stub) => [pane.items.get(data(stub, "source")), stub.closest(".gk-box")])
    .filter((ends) => ends.some((item) => item.matches(".gk-selected")))
    .map(([from, to]) => [{ pane, item: from }, { pane, item: to }, "edge"]);
}
