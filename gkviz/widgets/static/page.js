/** The entry point for an offline page: a stand-in for Python that answers from snapshots. */

const NEEDS_KERNEL = "That needs a kernel: use gk.explore in Jupyter.";
const NOT_HELD = `This page does not hold that. ${NEEDS_KERNEL}`;

const byRequest = (pairs = []) => new Map(pairs.map(([key, answer]) => [JSON.stringify(key), answer]));

class SnapshotModel {
  /** @param {{view: string, selected: string[], views: Record<string, object>}} saved */
  constructor({ view, selected, views }) {
    this.views = views;
    this.view = view;
    this.selected = selected;
    this.traits = { _views: Object.keys(views) };
    this.listeners = {};
    for (const [name, first] of Object.entries(views)) {
      const variants = [first, ...(first.others ?? [])];
      for (const each of variants) {
        each.variants = variants;
        each.frame.view = name;
        each.state = each.first;
        each.focuses = byRequest(each.focuses);
        each.sheets = byRequest(each.sheets);
      }
    }
    this.reveal();
  }

  get(trait) {
    return this.traits[trait];
  }

  on(event, listener) {
    this.listeners[event] = listener;
  }

  get current() {
    return this.views[this.view];
  }

  get focus() {
    return this.current.focuses.get(JSON.stringify(this.selected));
  }

  send({ view, select, add, toggle, ask, id, do: [action, control, value] = [] }) {
    let reply = { done: true };
    if (view || select) {
      this.view = view ?? this.view;
      const kept = this.selected.slice(0, add ? 1 : 0);
      if (select) this.selected = [...new Set([...kept, ...select])].slice(-2);
      this.reveal();
    } else if (toggle) {
      if (!this.toggle(toggle)) reply = { notice: NOT_HELD };
    } else if (ask) {
      const [kind, ...which] = ask;
      const answer = kind === "index" ? this.current.index : this.current.sheets.get(JSON.stringify(which));
      reply = answer ? { id, answer, done: true } : { notice: NOT_HELD };
    } else if (action !== "set" || !this.vary(control[0], value)) reply = { notice: NEEDS_KERNEL };
    this.listeners["msg:custom"](reply);
  }

  /** Take the snapshot that differs from this one in one menu. Returns it, if there is one. */
  vary(menu, value) {
    const wanted = JSON.stringify({ ...this.current.frame.variant, [menu]: value });
    const next = this.current.variants.find(({ frame }) => JSON.stringify(frame.variant) === wanted);
    if (next) {
      this.views[this.view] = next;
      if (!this.focus) this.selected = [];
      this.reveal();
    }
    return next;
  }

  /** Take the snapshot that has most of the groups around the selection open. */
  reveal() {
    const hiding = this.focus?.hiding ?? [];
    const view = this.current;
    const closed = ({ opened }) => hiding.filter((key) => !opened.includes(key)).length;
    for (const state of hiding.map((key) => view.toggled[key]).concat([view.first])) {
      if (state && closed(state) < closed(view.state)) view.state = state;
    }
    this.publish();
  }

  /** Each snapshot has one group toggled, so opening a group closes the one opened before. */
  toggle(key) {
    const view = this.current;
    const isOpen = ({ opened }) => opened.includes(key);
    const own = view.toggled[key];
    const outer = (own?.around ?? []).map((group) => view.toggled[group]);
    const holding = (state) => state && own?.around.every((group) => state.opened.includes(group));
    const next = [own, ...outer, view.first]
      .filter(holding)
      .find((state) => isOpen(state) !== isOpen(view.state));
    view.state = next ?? view.state;
    this.publish();
    return next;
  }

  publish() {
    const { frame, panes, state } = this.current;
    const step = frame.steps?.indexOf(this.selected[0]);
    const lacking = { card: `<p>${NOT_HELD}</p>`, step: step < 0 ? null : step, caption: "" };
    this.traits._frame = frame;
    this.traits._panes = state?.panes.map((index) => panes[index]) ?? [];
    this.traits._focus = this.focus ?? (frame.error ? {} : lacking);
    this.listeners["change:_focus"]?.();
  }
}

async function unpack(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

const saved = await unpack(document.getElementById("data").textContent);
new Explorer(new SnapshotModel(saved), document.getElementById("explorer"));
