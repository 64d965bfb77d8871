/** The explorer's frame: tabs, panes and the details panel, kept in step with a model. */

import { button, data, html, svg } from "./dom.js";
import { drawLines } from "./overlay.js";
import { Viewport } from "./viewport.js";

const MARKS = ["gk-selected", "gk-related", "gk-touched", "gk-blocks"];

export class Explorer {
  /**
   * @param {object} model anywidget's model, or the stand-in of an offline page
   * @param {HTMLElement} host
   */
  constructor(model, host) {
    this.model = model;
    /** @type {Map<string, Viewport[]>} each view keeps its own pan and zoom */
    this.viewports = new Map();
    this.panes = [];
    this.lines = [];
    this.anchor = null;
    this.build();
    host.append(this.root);
    this.update = this.update.bind(this);
    model.on("change:_picture", this.update);
    model.on("change:_focus", this.update);
    this.resizing = new ResizeObserver(() => this.settle());
    this.resizing.observe(this.stage);
    this.update();
  }

  destroy() {
    this.model.off("change:_picture", this.update);
    this.model.off("change:_focus", this.update);
    this.resizing.disconnect();
  }

  build() {
    this.tabs = new Map();
    for (const view of this.model.get("_views")) {
      const label = view[0].toUpperCase() + view.slice(1);
      const tab = button(label, `Show the ${view} view`, () => this.set("view", view));
      tab.setAttribute("role", "tab");
      this.tabs.set(view, tab);
    }
    const tools = [
      button("Details", "Show or hide the details", () => this.root.classList.toggle("gk-bare")),
      button("Full screen", "Fill the screen, or leave it", () => this.toggleFullScreen()),
    ];
    this.summary = html("div", { class: "gk-summary" });
    this.overlay = svg("svg", { class: "gk-overlay" });
    this.stage = html("div", { class: "gk-stage" });
    this.details = html("div", { class: "gk-details", "aria-live": "polite" });
    this.hint = html("div", { class: "gk-hint" });
    this.root = html(
      "div",
      { class: "gkviz gkviz-live", "data-lm-suppress-shortcuts": "true" },
      html(
        "div",
        { class: "gk-bar" },
        html("div", { class: "gk-tabs", role: "tablist" }, ...this.tabs.values()),
        html("div", { class: "gk-tools" }, ...tools),
      ),
      this.summary,
      html("div", { class: "gk-body" }, this.stage, this.details),
      this.hint,
    );
    this.root.addEventListener("click", (event) => this.click(event));
    this.stage.addEventListener("keydown", (event) => this.key(event));
    // JupyterLab would take a Shift-click as a wish to select cells.
    this.stage.addEventListener("mousedown", (event) => event.shiftKey && event.stopPropagation());
  }

  toggleFullScreen() {
    if (document.fullscreenElement) document.exitFullscreen();
    else this.root.requestFullscreen();
  }

  set(trait, value) {
    if (JSON.stringify(this.model.get(trait)) === JSON.stringify(value)) return;
    if (trait === "view") this.wait();
    this.model.set(trait, value);
    this.model.save_changes();
  }

  toggle(key) {
    this.anchor = key;
    this.wait();
    this.model.send({ toggle: key });
  }

  wait() {
    this.root.classList.add("gk-waiting");
    this.hint.textContent = "Waiting for Python…";
  }

  /** @param {MouseEvent} event */
  click(event) {
    const pane = this.panes.find(({ canvas }) => canvas.contains(event.target));
    if (pane?.dragged) return;
    const target = event.target.closest("[data-toggles], [data-selects]");
    if (!target) {
      if (pane) this.set("selected", []);
    } else if (target.hasAttribute("data-toggles")) {
      this.toggle(data(target, "toggles"));
    } else {
      const names = data(target, "selects");
      const kept = event.shiftKey ? this.model.get("selected").slice(0, 1) : [];
      this.set("selected", [...new Set([...kept, ...names])].slice(-2));
    }
  }

  /** Up and down walk through the boxes, Enter opens a group, Backspace closes it. */
  key(event) {
    const pane = this.panes.find(({ element }) => element === event.target);
    if (!pane || event.ctrlKey || event.metaKey || event.altKey) return;
    const actions = {
      ArrowDown: () => this.step(pane, 1),
      ArrowUp: () => this.step(pane, -1),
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

  step(pane, direction) {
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
    if (next.hasAttribute("data-selects")) this.set("selected", data(next, "selects"));
  }

  update() {
    const picture = this.model.get("_picture");
    this.root.classList.remove("gk-waiting");
    this.root.setAttribute("data-view", picture.view);
    for (const [view, tab] of this.tabs) tab.setAttribute("aria-selected", view === picture.view);
    this.summary.textContent = picture.summary;
    this.hint.textContent = picture.hint;
    this.lines = [];
    if (!this.viewports.has(picture.view)) this.viewports.set(picture.view, []);
    const panes = this.viewports.get(picture.view);
    while (panes.length < picture.panes.length) {
      panes.push(new Viewport(() => drawLines(this.overlay, this.lines)));
    }
    const switched = panes !== this.panes;
    if (switched || this.error !== picture.error) {
      const fault = html("div", { class: "gk-fault" });
      fault.innerHTML = this.error = picture.error;
      const shown = picture.error ? [fault] : panes.map((pane) => pane.element);
      this.stage.replaceChildren(this.overlay, ...shown);
    }
    this.panes = panes;
    picture.panes.forEach((pane, index) => panes[index].show(pane, this.anchor));
    this.settle(switched);
  }

  /** Panes side by side open at one zoom. */
  settle(switched = false) {
    const fresh = this.panes.some((pane) => !pane.placed);
    const scale = Math.min(...this.panes.map((pane) => pane.openingScale()));
    for (const pane of this.panes) pane.settle(scale);
    this.showFocus(this.model.get("_focus"), switched || fresh);
  }

  /** The innermost item of an address that is in view: a closed group stands for what it holds. */
  locate([index, ...keys]) {
    const pane = this.panes[index];
    const item = keys.map((key) => pane?.items.get(key)).find(Boolean);
    return item && { pane, item };
  }

  showFocus({ card = "", selected = [], related = [], lines = [] }, force) {
    const changed = card !== this.card;
    if (changed) {
      this.card = this.details.innerHTML = card;
      this.details.scrollTop = 0;
    }
    for (const mark of MARKS) {
      for (const item of this.stage.querySelectorAll(`.${mark}`)) item.classList.remove(mark);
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
    for (const pane of changed || force ? this.panes : []) {
      const first = found([...selected, ...related]).find((end) => end.pane === pane);
      if (first) pane.reveal(first.item);
    }
    drawLines(this.overlay, this.lines);
  }
}

/** The long edges of the selected boxes, which the picture shows only as stubs. */
function stubLines(pane) {
  return [...pane.content.querySelectorAll("[data-source]")]
    .map((stub) => [pane.items.get(data(stub, "source")), stub.closest(".gk-box")])
    .filter((ends) => ends.some((item) => item.matches(".gk-selected")))
    .map(([from, to]) => [{ pane, item: from }, { pane, item: to }, "edge"]);
}
