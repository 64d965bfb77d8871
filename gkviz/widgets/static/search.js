/** The search box: every word must be in a value's name, op, dtype, shape or scope. */

const HITS_SHOWN = 12;

/** `(B, 4)`, `[B,4]` and `B, 4` all find the same shape, and `a/b` and `a.b` the same scope. */
const plain = (text) =>
  text
    .toLowerCase()
    .replace(/\s*,\s*/g, ",")
    .replaceAll("(", "[")
    .replace(/,?\)/g, "]")
    .replaceAll("/", ".");

export class Search {
  /** @param {import("./explorer.js").Explorer} explorer */
  constructor(explorer) {
    this.explorer = explorer;
    this.hits = [];
    this.active = 0;
    const about = { placeholder: "Search name, op, shape…", "aria-label": "Search" };
    this.input = html("input", { type: "search", spellcheck: "false", ...about });
    this.list = html("div", { class: "gk-hits", role: "listbox", hidden: "" });
    this.element = html("div", { class: "gk-search" }, this.input, this.list);
    for (const name of ["input", "focus"]) {
      this.input.addEventListener(name, () => (this.finding = this.find()));
    }
    this.input.addEventListener("blur", () => (this.list.hidden = true));
    this.input.addEventListener("keydown", (event) => this.key(event));
    this.list.addEventListener("mousedown", (event) => event.preventDefault()); // keeps the focus
  }

  /** The view has changed, and with it what there is to find. */
  forget() {
    this.index = null;
  }

  async find() {
    if (this.input.value.trim()) {
      this.index ??= this.explorer.channel.ask("index").then((entries = []) =>
        entries.map(([name, what, more]) => ({ name, what, text: plain(`${name} ${what} ${more}`) })),
      );
    }
    const index = (await this.index) ?? [];
    const query = plain(this.input.value.trim());
    const words = query.split(/\s+/);
    const isClose = ({ name, what }) =>
      plain(what).startsWith(`${query} `) || name.toLowerCase().endsWith(`/${query}`);
    const rank = (hit) => (plain(hit.name) === query ? 0 : isClose(hit) ? 1 : 2);
    const found = query ? index.filter(({ text }) => words.every((w) => text.includes(w))) : [];
    this.hits = [0, 1, 2].flatMap((wanted) => found.filter((hit) => rank(hit) === wanted));
    this.active = 0;
    this.draw();
    this.list.hidden = !query || document.activeElement !== this.input;
  }

  draw() {
    const first = Math.max(0, this.active - HITS_SHOWN + 1);
    const rows = this.hits.slice(first, first + HITS_SHOWN).map(({ name, what }, offset) => {
      const state = { role: "option", "aria-selected": first + offset === this.active };
      const row = html("div", state, html("b", {}, name), html("span", {}, what));
      row.addEventListener("click", () => this.choose(first + offset));
      return row;
    });
    const count = this.hits.length;
    const total = count ? `${this.active + 1} of ${count.toLocaleString()}` : "Nothing found";
    this.list.replaceChildren(...rows, html("p", { class: "gk-quiet" }, total));
  }

  choose(position) {
    this.active = position;
    this.list.hidden = true;
    this.explorer.select([this.hits[position].name], { centre: true });
  }

  /** Enter takes the marked hit, and each further Enter the next. */
  async key(event) {
    const direction = { ArrowDown: 1, ArrowUp: -1, Enter: this.list.hidden ? 1 : 0 }[event.key];
    if (event.key === "Escape") this.input.blur();
    if (direction === undefined) return;
    event.preventDefault();
    const isSettled = this.finding === this.awaited;
    await (this.awaited = this.finding);
    if (!this.hits.length) return;
    const moved = isSettled || event.key !== "Enter" ? direction : 0;
    const next = (this.active + moved + this.hits.length) % this.hits.length;
    if (event.key === "Enter") return this.choose(next);
    this.active = next;
    this.list.hidden = false;
    this.draw();
  }
}
