/** A table that sorts and filters. It adds rows as they scroll into sight, so any size is quick. */

const PAGE = 150;

/** @typedef {{selects: string[], texts: string[], numbers: number[], flag: string}} Row */

export class Table {
  /**
   * @param {import("./explorer.js").Explorer} explorer
   * @param {boolean} selectsOnTheWay whether ↑ and ↓ select, or only Enter does
   */
  constructor(explorer, selectsOnTheWay = true) {
    this.explorer = explorer;
    this.selectsOnTheWay = selectsOnTheWay;
    this.order = { column: null, sign: 1 };
    this.marked = [];
    this.cursor = new Cursor(explorer.selection);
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
    for (const line of this.body.children) {
      line.setAttribute("aria-selected", this.isMarked(line.row));
    }
    if (reveal) this.reveal(this.current);
    this.drawCursor();
  }

  /** The row under the cursor, or else the one that was selected last. */
  get current() {
    if (this.shown.includes(this.cursor.place)) return this.cursor.place;
    const rowOf = (name) => this.shown.find((row) => this.isMarked(row) && row.selects[0] === name);
    return this.marked.map(rowOf).findLast(Boolean);
  }

  drawCursor() {
    for (const line of this.body.children) line.classList.toggle("gk-cursor", line.row === this.cursor.place);
  }

  isMarked(row) {
    return row.selects.length === 1 && this.marked.includes(row.selects[0]);
  }

  /** Unlike `scrollIntoView`, this leaves the notebook where it is. */
  reveal(row) {
    const position = this.shown.indexOf(row);
    if (position < 0) return;
    if (!this.body.children[position - this.first]) this.draw(position);
    const line = this.body.children[position - this.first];
    const { scrollTop, clientHeight } = this.scroller;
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
      const line = Object.assign(html("tr", { "aria-selected": this.isMarked(row) }, ...cells), { row });
      line.addEventListener("click", (event) => this.choose(row, event.shiftKey));
      return line;
    });
  }

  /** Choosing the row that is selected lets go of it. */
  choose(row, add) {
    const isAgain = this.isMarked(row) && row === this.current && !add;
    this.explorer.select(isAgain ? [] : row.selects, { add });
    this.cursor.place = row;
  }

  key(event) {
    if (event.target !== this.scroller || hasCommandKey(event)) return;
    const at = this.shown.indexOf(this.current);
    const moves = { ArrowDown: at + 1, ArrowUp: Math.max(at - 1, 0), Home: 0, End: this.shown.length - 1 };
    if (event.key in moves) this.moveTo(this.shown[moves[event.key]], event.shiftKey);
    else if (event.key === "Enter" && at >= 0) this.choose(this.shown[at], event.shiftKey);
    else return;
    event.preventDefault();
  }

  moveTo(row, add) {
    if (!row) return;
    if (this.selectsOnTheWay) this.explorer.select(row.selects, { add });
    this.cursor.place = row;
    this.reveal(row);
    this.drawCursor();
  }
}
