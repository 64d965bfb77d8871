/** The entry point for an offline page: a stand-in for Python that answers from snapshots. */

import { Explorer } from "./explorer.js";

const NEEDS_KERNEL = "This page does not hold that. It needs a kernel: use gk.explore in Jupyter.";

class SnapshotModel {
  /** @param {{view: string, selected: string[], views: Record<string, object>}} saved */
  constructor({ view, selected, views }) {
    this.views = views;
    this.traits = { view, selected, _views: Object.keys(views) };
    this.listeners = new Set();
    for (const each of Object.values(views)) {
      each.state = each.first;
      each.focuses = new Map(each.focuses?.map(([names, focus]) => [JSON.stringify(names), focus]));
    }
    this.publish();
  }

  get(trait) {
    return this.traits[trait];
  }

  set(trait, value) {
    this.traits[trait] = value;
  }

  on(_event, listener) {
    this.listeners.add(listener);
  }

  get current() {
    return this.views[this.traits.view];
  }

  get focus() {
    return this.current.focuses.get(JSON.stringify(this.traits.selected));
  }

  /** The view or the selection has changed: open the groups around the selection. */
  save_changes() {
    const hiding = this.focus?.hiding ?? [];
    const view = this.current;
    const closed = ({ opened }) => hiding.filter((key) => !opened.includes(key)).length;
    for (const state of hiding.map((key) => view.toggled[key]).concat([view.first])) {
      if (state && closed(state) < closed(view.state)) view.state = state;
    }
    this.publish();
  }

  /** Each snapshot has one group toggled, so opening a group closes the one opened before. */
  send({ toggle }) {
    const view = this.current;
    const isOpen = ({ opened }) => opened.includes(toggle);
    const own = view.toggled[toggle];
    const outer = (own?.around ?? []).map((key) => view.toggled[key]);
    const holding = (state) => state && own?.around.every((key) => state.opened.includes(key));
    const next = [own, ...outer, view.first]
      .filter(holding)
      .find((state) => isOpen(state) !== isOpen(view.state));
    view.state = next ?? view.state;
    this.publish(next ? null : NEEDS_KERNEL);
  }

  publish(notice) {
    const { summary, hint, error, panes, state } = this.current;
    this.traits._picture = {
      view: this.traits.view,
      summary,
      hint: notice ?? hint,
      error,
      panes: state?.panes.map((index) => panes[index]) ?? [],
    };
    this.traits._focus = this.focus ?? { card: error ? "" : `<p>${NEEDS_KERNEL}</p>` };
    for (const listener of this.listeners) listener();
  }
}

async function unpack(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

const saved = await unpack(document.getElementById("data").textContent);
new Explorer(new SnapshotModel(saved), document.getElementById("explorer"));
