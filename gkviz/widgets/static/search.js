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

/** A pattern for words in a row, with no letter or digit at either end: `layer 3` in `layer.3`. */
function wholly(...words) {
  const literal = words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  return new RegExp(`(?<![a-z\\d])${literal.join("[._ ]")}(?![a-z\\d])`);
}

/** The entries that have all the words of `query`, the best first. A number must stand alone. */
function matches(index, query) {
  const words = query.split(/\s+/);
  const numbers = words.filter((word) => /^\d+$/.test(word)).map((word) => wholly(word));
  const pairs = words.slice(1).map((word, i) => wholly(words[i], word));
  const signs = [...words.map((word) => wholly(word)), ...pairs, ...pairs]; // a pair counts twice
  const score = ({ name, op, text }) =>
    100 * (plain(name) === query) +
    (words.includes(op) || plain(name).endsWith(`.${query}`)) +
    signs.filter((sign) => sign.test(text)).length;
  return index
    .filter(({ text }) => words.every((word) => text.includes(word)))
    .filter(({ text }) => numbers.every((number) => number.test(text)))
    .map((entry) => [score(entry), entry])
    .toSorted(([a], [b]) => b - a)
    .map(([, entry]) => entry);
}

export class Search {
  /** @param {import("./explorer.js").Explorer} explorer */
  constructor(explorer) {
    this.explorer = explorer;
    this.hits = [];
    this.active = 0;
    const about = { placeholder: "Search name, op, shape…", "aria-label": "Search" };
    this.input = html("input", { type: "search", spellcheck: "false", ...about });
    this.list = html("div", { class: "gk-hits", role: "listbox", tabindex: "-1", hidden: "" });
    this.element = html("div", { class: "gk-search" }, this.input, this.list);
    for (const name of ["input", "focus"]) {
      this.input.addEventListener(name, () => (this.finding = this.find()));
    }
    this.input.addEventListener("click", () => this.draw());
    this.input.addEventListener("blur", () => (this.list.hidden = true));
    this.input.addEventListener("keydown", (event) => this.key(event));
    this.list.addEventListener("mousedown", (event) => event.preventDefault()); // keeps the focus
  }

  /** The view has changed, and with it what there is to find. */
  forget() {
    this.index = null;
  }

  async load() {
    const entries = await this.explorer.channel.ask("index");
    if (!entries) this.forget();
    return (entries ?? []).map(([name, what, more]) => {
      const op = plain(what).split(" ")[0];
      return { name, what, op, text: plain(`${name} · ${what} · ${more}`) };
    });
  }

  async find() {
    if (this.input.value.trim()) this.index ??= this.load();
    const index = (await this.index) ?? [];
    this.query = plain(this.input.value.trim());
    this.hits = this.query ? matches(index, this.query) : [];
    this.active = 0;
    this.draw();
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
    const note = this.explorer.model.get("_frame").unsearched ?? "";
    this.list.replaceChildren(...rows, html("p", { class: "gk-quiet" }, total, note && `. ${note}`));
    this.list.hidden = !this.query || focused(this.input) !== this.input;
    if (count) scrollWithin(this.list, rows[this.active - first]);
  }

  choose(position) {
    this.active = position;
    this.list.hidden = true;
    this.explorer.select([this.hits[position].name], { centre: true });
  }

  /** Enter takes the marked hit, and each further Enter the next. Escape goes to the picture. */
  async key(event) {
    if (event.key === "Escape") {
      event.preventDefault();
      this.explorer.stage.takeFocus();
    }
    const direction = { ArrowDown: 1, ArrowUp: -1, Enter: this.list.hidden ? 1 : 0 }[event.key];
    if (direction === undefined) return;
    event.preventDefault();
    const isSettled = this.finding === this.awaited;
    await (this.awaited = this.finding);
    if (!this.hits.length) return;
    const moved = isSettled || event.key !== "Enter" ? direction : 0;
    const next = (this.active + moved + this.hits.length) % this.hits.length;
    if (event.key === "Enter") return this.choose(next);
    this.active = next;
    this.draw();
  }
}
