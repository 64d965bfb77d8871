/** A table that sorts and filters. It adds rows as they scroll into sight, so any size is quick. */

const PAGE = 150;

/** @typedef {{selects: string[], texts: string[], numbers: number[], flag: string}} Row */

export class Table {
  /** @param {import("./explorer.js").Explorer} explorer */
  constructor(explorer) {
    this.explorer = explorer;
    this.order = { column: null, sign: 1 };
    this.marked = [];
    this.filter = html("input", { type: "search", placeholder: "Filter…", "aria-label": "Filter" });
    this.onlyFlagged = html("input", { type: "checkbox" });
    this.flagLabel = html("span");
    this.switch = html("label", { class: "gk-control" }, this.onlyFlagged, this.flagLabel);
    this.count = html("span", { class: "gk-quiet" });
    this.head = html("tr");
    this.body = html("tbody");
    const table = html("table", {}, html("thead", {}, this.head), this.body);
    this.scroller = html("div", { class: "gk-table-rows", tabindex: "0" }, table);
    const tools = html("div", { class: "gk-table-tools" }, this.filter, this.switch, this.count);
    this.element = html("div", { class: "gk-table" }, tools, this.scroller);
    tools.addEventListener("input", () => this.arrange());
    this.scroller.addEventListener("scroll", () => this.extend());
    this.scroller.addEventListener("keydown", (event) => this.key(event));
  }

  /**
   * @param {{columns: string[], rows: any[], words: string[], noun: string, flagged: string}} table
   * @param {string[]} marked the names that are selected
   * @param {boolean} reveal whether to scroll to them
   */
  show(table, marked, reveal) {
    this.marked = marked;
    if (table !== this.table) {
      this.table = table;
      const text = (cell) => table.words[cell[0] ?? cell];
      this.rows = table.rows.map(([selects, cells, flag, isFault]) => {
        const numbers = cells.map((cell) => cell[1]);
        return { selects: selects.map(text), texts: cells.map(text), numbers, flag, isFault };
      });
      const largest = (i) => this.rows.reduce((most, row) => Math.max(most, row.numbers[i]), 0);
      this.largest = table.columns.map((_, i) => largest(i));
      this.flagLabel.textContent = table.flagged;
      this.switch.hidden = !this.rows.some((row) => row.flag);
      this.arrange();
    }
    const position = this.shown.findIndex((row) => this.isMarked(row));
    const isDrawn = position >= this.first && position < this.first + this.body.children.length;
    if (reveal && position >= 0 && !isDrawn) this.draw(position);
    for (const line of this.body.children) {
      line.setAttribute("aria-selected", this.isMarked(line.row));
    }
    if (reveal) this.scrollTo(this.body.querySelector("[aria-selected=true]"));
  }

  isMarked(row) {
    return row.selects.length === 1 && this.marked.includes(row.selects[0]);
  }

  /** Unlike `scrollIntoView`, this leaves the notebook where it is. */
  scrollTo(line) {
    const { scrollTop, clientHeight } = this.scroller;
    if (!line) return;
    if (line.offsetTop < scrollTop + 30 || line.offsetTop > scrollTop + clientHeight - 30) {
      this.scroller.scrollTop = line.offsetTop - clientHeight / 2;
    }
  }

  sortBy(column) {
    const first = Number.isNaN(this.largest[column]) ? 1 : -1; // amounts start with the largest
    const { order } = this;
    if (order.column !== column) this.order = { column, sign: first };
    else this.order = { column: order.sign === first ? column : null, sign: -first };
    this.arrange();
    this.head.children[column].firstChild.focus();
  }

  arrange() {
    const words = this.filter.value.toLowerCase().split(/\s+/);
    const needsFlag = this.onlyFlagged.checked && !this.switch.hidden;
    this.shown = this.rows.filter(({ texts, flag }) => {
      const text = `${texts.join(" ")} ${flag}`.toLowerCase();
      return (flag || !needsFlag) && words.every((word) => text.includes(word));
    });
    const { column, sign } = this.order;
    const { compare } = new Intl.Collator(undefined, { numeric: true });
    const before = (a, b) =>
      a.numbers[column] - b.numbers[column] || compare(a.texts[column], b.texts[column]);
    if (column !== null) this.shown.sort((a, b) => sign * before(a, b));
    const [shown, all] = [this.shown, this.rows].map((rows) => rows.length.toLocaleString());
    const noun = this.table.noun + (all === "1" ? "" : "s");
    this.count.textContent = shown === all ? `${all} ${noun}` : `${shown} of ${all} ${noun}`;
    this.head.replaceChildren(...this.table.columns.map((name, i) => this.heading(name, i)));
    this.draw(0);
  }

  heading(name, column) {
    const label = html("button", { type: "button" }, name);
    label.addEventListener("click", () => this.sortBy(column));
    const direction = this.order.sign > 0 ? "ascending" : "descending";
    return html("th", this.order.column === column ? { "aria-sort": direction } : {}, label);
  }

  draw(around) {
    this.first = Math.max(0, around - PAGE / 2);
    this.body.replaceChildren(...this.lines(this.first, this.first + PAGE));
    this.scroller.scrollTop = 0;
  }

  extend() {
    const { scrollTop, clientHeight, scrollHeight } = this.scroller;
    const end = this.first + this.body.children.length;
    if (scrollTop + 2 * clientHeight > scrollHeight) this.body.append(...this.lines(end, end + PAGE));
    if (scrollTop < clientHeight && this.first > 0) {
      const [top, start] = [this.body.firstChild, Math.max(0, this.first - PAGE)];
      const offset = top.offsetTop;
      this.body.prepend(...this.lines(start, this.first));
      this.scroller.scrollTop = scrollTop + top.offsetTop - offset;
      this.first = start;
    }
  }

  lines(start, end) {
    return this.shown.slice(start, end).map((row) => {
      const cells = row.texts.map((text, i) => {
        const cell = html("td", { title: text }, html("div", {}, text));
        if (row.numbers[i] === undefined) return cell;
        cell.className = "gk-amount";
        cell.style.setProperty("--gk-share", `${(100 * row.numbers[i]) / (this.largest[i] || 1)}%`);
        return cell;
      });
      const style = row.isFault ? "gk-flag gk-alarm" : "gk-flag";
      if (row.flag) cells.at(-1).firstChild.prepend(html("span", { class: style }, row.flag));
      const state = { "data-selects": JSON.stringify(row.selects), "aria-selected": this.isMarked(row) };
      return Object.assign(html("tr", state, ...cells), { row });
    });
  }

  key(event) {
    const direction = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!direction) return;
    const next = this.shown[this.shown.findIndex((row) => this.isMarked(row)) + direction];
    if (next) this.explorer.select(next.selects);
    event.preventDefault();
    event.stopPropagation();
  }
}
