/** The keys of a pane: a cursor that walks through its boxes and groups, and the zoom. */

const holds = (outer, inner) =>
  outer.x < inner.x &&
  outer.y < inner.y &&
  inner.x + inner.width < outer.x + outer.width &&
  inner.y + inner.height < outer.y + outer.height;

const isInHeading = (frame, part) => holds(frame, part) && part.y < frame.y + part.height;

const withInside = (stop) => [stop, ...stop.inside.flatMap(withInside)];

/** A pane's boxes and open groups from top to bottom, each group followed by all that it holds. */
function stopsIn(pane) {
  const stops = [...pane.items].map(([key, item]) => ({ key, item, inside: [], ...pane.bounds(key) }));
  stops.sort((a, b) => a.y - b.y || a.x - b.x);
  const frames = stops.filter(({ item }) => item.matches(".gk-frame"));
  const outermost = [];
  for (const stop of stops) {
    stop.parent = frames.findLast((frame) => holds(frame, stop));
    (stop.parent?.inside ?? outermost).push(stop);
  }
  return outermost.flatMap(withInside);
}

export class Walk {
  /**
   * @param {import("./explorer.js").Explorer} explorer
   * @param {import("./viewport.js").Viewport} pane
   */
  constructor(explorer, pane) {
    this.explorer = explorer;
    this.pane = pane;
    this.cursor = new Cursor(explorer.selection);
    pane.element.addEventListener("keydown", (event) => this.key(event));
  }

  key(event) {
    if (event.target !== this.pane.element || hasCommandKey(event)) return;
    const action = {
      ArrowDown: () => this.move(1, event.shiftKey),
      ArrowUp: () => this.move(-1, event.shiftKey),
      Enter: () => this.toggle(this.find(stopsIn(this.pane))),
      Backspace: () => this.closeAround(),
      PageUp: () => this.turn(0),
      PageDown: () => this.turn(1),
      a: () => this.turn(-1),
      "+": () => this.pane.zoomBy(1.25),
      "-": () => this.pane.zoomBy(0.8),
      0: () => this.pane.fit(),
    }[event.key];
    if (!action) return;
    action();
    event.preventDefault();
  }

  /** The stop under the cursor, or else the one that is selected or goes with the selection. */
  find(stops) {
    const marked = (mark) => stops.findLast(({ item }) => item.matches(mark));
    return stops.find(({ key }) => key === this.cursor.place) ?? marked(".gk-selected") ?? marked(".gk-related");
  }

  move(direction, add) {
    const stops = stopsIn(this.pane);
    const next = stops[Math.max(0, stops.indexOf(this.find(stops)) + direction)];
    if (!next) return;
    if (next.item.hasAttribute("data-selects")) this.explorer.select(data(next.item, "selects"), { add });
    this.moveTo(next.key);
    this.pane.reveal(next.item);
  }

  moveTo(key) {
    this.cursor.place = key;
    this.draw();
  }

  toggle(stop) {
    if (!stop?.item.matches(".gk-frame, :has(.gk-button)")) return;
    this.moveTo(stop.key);
    this.explorer.stage.toggle(stop.key);
  }

  closeAround() {
    const stop = this.find(stopsIn(this.pane));
    this.toggle(stop?.item.matches(".gk-frame") ? stop : stop?.parent);
  }

  /** Press a button (back, on, all) of the repeated blocks around the cursor, or else of the first. */
  turn(position) {
    const stops = stopsIn(this.pane);
    const around = [];
    for (let stop = this.find(stops); stop; stop = stop.parent) around.push(stop);
    const pagers = [...this.pane.content.querySelectorAll(".gk-pager")];
    const pagerOf = (stop) => pagers.filter((part) => isInHeading(stop, part.getBBox()));
    const stack = [...around, ...stops].find((stop) => pagerOf(stop).length);
    const buttons = stack ? pagerOf(stack) : [];
    const isThere = position < 0 ? buttons.length % 2 : buttons.length > 1; // ◂ and ▸ come as a pair
    if (!isThere) return;
    this.moveTo(stack.key);
    this.explorer.stage.toggle(data(buttons.at(position), "toggles"), stack.key);
  }

  draw() {
    this.pane.content.querySelector(".gk-cursor")?.classList.remove("gk-cursor");
    this.pane.items.get(this.cursor.place)?.classList.add("gk-cursor");
  }
}
