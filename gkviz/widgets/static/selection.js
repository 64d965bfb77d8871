/** The selection as the user has last asked for it. Python's copy lags behind quick key presses. */

const isSame = (a, b) => JSON.stringify(a) === JSON.stringify(b);

export class Selection {
  /** @param {import("./channel.js").Channel} channel */
  constructor(channel) {
    this.channel = channel;
    this.restore();
  }

  /** Go back to what Python has. */
  restore() {
    /** @type {string[]} a new array after each change, so a cursor can tell that it is stale */
    this.names = [...this.channel.model.get("selected")];
    /** @type {string[][]} those that Python has yet to confirm, oldest first */
    this.unconfirmed = [];
  }

  /** Python's copy has changed: it has caught up with a request, or a cell has set it. */
  follow() {
    const theirs = this.channel.model.get("selected");
    const position = this.unconfirmed.findIndex((names) => isSame(names, theirs));
    if (position >= 0) this.unconfirmed.splice(0, position + 1);
    else if (!isSame(this.names, theirs)) this.restore();
  }

  /**
   * @param {string[]} names
   * @param {boolean} add whether the first name that is selected now stays
   * @param {boolean} stepping
   */
  request(names, add, stepping) {
    const wanted = [...new Set([...this.names.slice(0, add ? 1 : 0), ...names])].slice(-2);
    if (!isSame(wanted, this.names)) this.unconfirmed.push(wanted);
    this.names = wanted;
    this.channel.send({ select: wanted, stepping });
  }
}

/** Where the arrow keys have come to in a pane or a table, until something else is selected. */
export class Cursor {
  /** @param {Selection} selection */
  constructor(selection) {
    this.selection = selection;
  }

  get place() {
    return this.names === this.selection.names ? this.last : undefined;
  }

  set place(place) {
    [this.last, this.names] = [place, this.selection.names];
  }
}
