/** The explorer's frame: it holds the parts, and passes messages between them and Python. */

const TRAITS = ["_frame", "_panes", "_focus"];
const CORNERS = "M1 4V1h3M8 1h3v3M11 8v3H8M4 11H1V8";
const CLICKABLE = "[data-toggles],[data-selects],[data-does],[data-opens],[data-copies]";

const block = (name, ...children) => html("div", { class: `gk-${name}` }, ...children);

/** Move a slider by one step, as its own keys would. */
function slide(slider, direction) {
  slider.stepUp(direction);
  for (const type of ["input", "change"]) slider.dispatchEvent(new Event(type, { bubbles: true }));
}

export class Explorer {
  /**
   * @param {object} model anywidget's model, or the stand-in of an offline page
   * @param {HTMLElement} host
   */
  constructor(model, host) {
    this.model = model;
    this.channel = new Channel(model);
    this.stage = new Stage(this);
    this.stepper = new Stepper(this);
    this.search = new Search(this);
    this.sheet = new Sheet(this);
    this.build();
    host.classList.add("gkviz-host");
    host.append(this.root);
    this.update = this.update.bind(this);
    for (const trait of TRAITS) model.on(`change:${trait}`, this.update);
    this.channel.onNotice = () => this.restoreControls();
    this.update();
  }

  destroy() {
    for (const trait of TRAITS) this.model.off(`change:${trait}`, this.update);
    for (const part of [this.channel, this.stage, this.stepper]) part.destroy();
  }

  build() {
    this.tabs = new Map();
    for (const view of this.model.get("_views")) {
      const label = view[0].toUpperCase() + view.slice(1);
      const tab = button(label, `Show the ${view} view`, () => this.channel.send({ view }));
      tab.setAttribute("role", "tab");
      this.tabs.set(view, tab);
    }
    const tablist = html("div", { class: "gk-tabs", role: "tablist" }, ...this.tabs.values());
    const tools = [
      this.search.element,
      this.exportMenu(),
      button("Details", "Show or hide the details", () => this.root.classList.toggle("gk-bare")),
      button(icon(CORNERS), "Fill the screen, or leave it", () => this.toggleFullScreen()),
    ];
    this.summary = block("summary");
    this.controls = block("controls");
    this.legend = block("key");
    this.banner = block("banner");
    this.hint = block("hint");
    this.card = html("div", { class: "gk-card", "aria-live": "polite" });
    this.details = html("div", { class: "gk-details", tabindex: "0" }, this.card);
    this.root = html(
      "div",
      { class: "gkviz gkviz-live", "data-lm-suppress-shortcuts": "true" },
      block("bar", tablist, block("tools", ...tools)),
      block("headline", this.summary, this.controls, this.legend),
      this.banner,
      block("body", this.stage.element, this.details, this.sheet.element, this.channel.element),
      this.stepper.element,
      this.hint,
    );
    this.root.addEventListener("click", (event) => this.click(event));
    this.root.addEventListener("change", (event) => this.change(event.target));
    this.root.addEventListener("keydown", (event) => this.key(event, tablist));
    // JupyterLab would take a Shift-click as a wish to select cells.
    this.root.addEventListener("mousedown", (event) => event.shiftKey && event.stopPropagation());
  }

  exportMenu() {
    const kinds = { "": "Export", ".svg": "SVG figure", ".html": "Offline page" };
    const options = Object.entries(kinds).map(([value, text]) => html("option", { value }, text));
    const menu = html("select", { class: "gk-export", "aria-label": "Export" }, ...options);
    menu.addEventListener("change", async () => {
      const suffix = menu.value;
      menu.value = "";
      const file = await this.channel.ask("export", suffix);
      if (!file) return;
      const href = URL.createObjectURL(new Blob([file.text]));
      html("a", { href, download: file.name }).click();
      URL.revokeObjectURL(href);
    });
    return menu;
  }

  toggleFullScreen() {
    if (document.fullscreenElement) document.exitFullscreen();
    else this.root.requestFullscreen();
  }

  /**
   * @param {string[]} names
   * @param {{add?: boolean, stepping?: boolean, centre?: boolean}} how
   */
  select(names, { add = false, stepping = false, centre = false } = {}) {
    if (!stepping) this.stepper.leave();
    this.stage.centring = centre;
    this.sheet.close();
    this.channel.send({ select: names, add });
  }

  /** @param {MouseEvent} event */
  click(event) {
    if (this.stage.wasDragged(event.target)) return;
    const target = event.target.closest(CLICKABLE);
    if (!target) {
      if (event.target.closest(".gk-canvas")) this.select([]);
    } else if (target.hasAttribute("data-toggles")) {
      this.stage.toggle(data(target, "toggles"));
    } else if (target.hasAttribute("data-does")) {
      this.channel.send({ do: data(target, "does") });
    } else if (target.hasAttribute("data-opens")) {
      this.sheet.open(data(target, "opens"));
    } else if (target.hasAttribute("data-copies")) {
      this.copy(target);
    } else {
      this.select(data(target, "selects"), { add: event.shiftKey });
    }
  }

  /** @param {HTMLInputElement | HTMLSelectElement} control */
  change(control) {
    if (!control.hasAttribute("data-sets")) return;
    const value = control.matches("select") ? JSON.parse(control.value) : control.value;
    this.channel.send({ do: ["set", data(control, "sets"), value] });
  }

  /** The keys that work anywhere in the explorer. Those of a pane or a table come first. */
  key(event, tablist) {
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    // JupyterLab cancels Enter, and with it the change that a field would report.
    if (event.key === "Enter" && event.target.matches("input")) this.change(event.target);
    const slides = direction && event.target.matches("[type=range]"); // it cancels these keys too
    if ((event.target.matches("input, select") && !slides) || event.ctrlKey || event.metaKey) return;
    if (slides) slide(event.target, direction);
    else if (event.key === "/") this.search.input.focus();
    else if (direction && tablist.contains(event.target)) {
      const next = direction > 0 ? event.target.nextSibling : event.target.previousSibling;
      next?.focus();
      next?.click();
    } else if (direction && this.stepper.steps.length) this.stepper.move(direction);
    else return;
    event.preventDefault();
    event.stopPropagation();
  }

  /** Python has refused a change, so the controls go back to what they were. */
  restoreControls() {
    const { controls, board } = this.model.get("_frame");
    setControls(this.controls, controls ?? "", true);
    if (board) setControls(this.stage.board, board, true);
    this.update();
  }

  /** A page that is not served securely has no clipboard, so there the text is shown. */
  async copy(source) {
    const [text, label] = [data(source, "copies"), (source.label ??= source.textContent)];
    try {
      await navigator.clipboard.writeText(text);
      source.textContent = "Copied";
      setTimeout(() => (source.textContent = label), 1500);
    } catch {
      this.channel.show("notice", text);
    }
  }

  update() {
    const [frame, panes, focus] = TRAITS.map((trait) => this.model.get(trait));
    if (frame.view !== this.view || frame.edition !== this.edition) {
      [this.view, this.edition] = [frame.view, frame.edition];
      this.search.forget();
      this.sheet.close();
    }
    for (const [view, tab] of this.tabs) tab.setAttribute("aria-selected", view === frame.view);
    this.root.setAttribute("data-view", frame.view);
    setHtml(this.summary, frame.summary ?? "");
    setHtml(this.legend, panes[0]?.legend ?? "");
    setHtml(this.banner, frame.banner ?? "");
    setControls(this.controls, frame.controls ?? "");
    this.hint.textContent = frame.steps?.length ? "" : (frame.hint ?? "");
    const isNewCard = setHtml(this.card, focus.card ?? "");
    if (isNewCard) this.details.scrollTop = 0;
    this.stepper.show(frame, focus);
    this.stage.show(frame, panes, focus, isNewCard);
  }
}
