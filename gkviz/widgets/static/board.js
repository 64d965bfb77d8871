/** HTML from Python in place of panes, or beside them: a tape, a Jacobian, a table of modules. */

export class Board {
  /** @param {import("./explorer.js").Explorer} explorer */
  constructor(explorer) {
    this.explorer = explorer;
    this.cursor = new Cursor(explorer.selection);
    this.element = html("div", { class: "gk-board", tabindex: "0" });
    this.element.addEventListener("keydown", (event) => this.key(event));
  }

  get rows() {
    return [...this.element.querySelectorAll("[data-row]")];
  }

  /**
   * @param {string} markup
   * @param {string[]} marked the rows that go with the selection
   * @param {boolean} reveal whether to scroll to them
   */
  show(markup, marked, reveal) {
    setHtml(this.element, markup);
    // The arrows reach a table's buttons, so Tab need not go through them all.
    for (const inner of this.element.querySelectorAll("tr button, .gk-scrolls")) inner.tabIndex = -1;
    for (const row of this.rows) {
      const isCurrent = marked.includes(data(row, "row"));
      row.classList.toggle("gk-current", isCurrent);
      if (isCurrent && reveal) scrollWithin(row.closest(".gk-scrolls"), row);
    }
    this.drawCursor();
  }

  drawCursor() {
    this.rows.forEach((row, i) => row.classList.toggle("gk-cursor", i === this.cursor.place));
  }

  /** ↑ and ↓ step if there are steps, and else go from row to row. Enter opens or folds a row. */
  key(event) {
    if (event.target.matches("input, select") || hasCommandKey(event)) return;
    const { rows, explorer } = this;
    const direction = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const at = this.cursor.place ?? rows.findLastIndex((row) => row.matches(".gk-current"));
    const opener = rows[at]?.querySelector("[data-toggles]");
    if (direction && explorer.stepper.steps.length) explorer.stepper.move(direction);
    else if (direction && rows.length) this.moveTo(clamp(at + direction, 0, rows.length - 1));
    else if (event.key === "Enter" && opener && !event.target.matches("button")) {
      this.cursor.place = at;
      explorer.stage.toggle(data(opener, "toggles"));
    } else return;
    event.preventDefault();
  }

  moveTo(position) {
    const row = this.rows[position];
    if (row.hasAttribute("data-selects")) this.explorer.select(data(row, "selects"));
    this.cursor.place = position;
    this.element.focus({ preventScroll: true });
    this.drawCursor();
    scrollWithin(row.closest(".gk-scrolls"), row);
  }
}
