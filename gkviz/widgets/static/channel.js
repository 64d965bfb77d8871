/**
 * The line to Python: requests and answers, and a note on the picture while one is awaited.
 * Python speaks only in reply, so while it reports progress it is asked again.
 */

const SILENCE = 5000; // milliseconds; Python replies to every message within a fraction of that
const NO_KERNEL = "This explorer's kernel is gone. Run the cell again.";
const NO_ANSWER =
  "Python has not answered. If another cell is running, this waits for it. " +
  "If the kernel was restarted, run this cell again.";

export class Channel {
  /** @param {object} model */
  constructor(model) {
    this.model = model;
    /** @type {Map<string, (answer: any) => void>} */
    this.awaited = new Map();
    this.onNotice = () => {};
    this.text = html("span");
    this.bar = html("progress");
    this.stop = button("Stop", "Stop this work", () => this.post({ stop: true }));
    this.dismiss = button("OK", "Hide this message", () => this.show(""));
    const parts = [this.text, this.bar, this.stop, this.dismiss];
    this.element = html("div", { class: "gk-toast", role: "status" }, ...parts);
    this.receive = this.receive.bind(this);
    model.on("msg:custom", this.receive);
    this.show("");
  }

  destroy() {
    clearTimeout(this.silence);
    this.model.off("msg:custom", this.receive);
  }

  send(message) {
    this.bar.removeAttribute("value");
    this.show("waiting", "Waiting for Python…");
    this.post(message);
  }

  /** Only the reply to the latest turn counts, so that many clicks or views make one poll. */
  post(message) {
    this.turn = Math.random().toString(36);
    this.silence ??= setTimeout(() => this.show("notice", NO_ANSWER), SILENCE);
    try {
      this.model.send({ ...message, turn: this.turn });
    } catch (error) {
      // Jupyter's words, once the kernel has restarted or shut down.
      if (error.message !== "Cannot send") throw error;
      this.receive({ notice: NO_KERNEL });
    }
  }

  /** Resolves to the answer, or to nothing if Python sends a notice in its place. */
  ask(...question) {
    const id = Math.random().toString(36);
    return new Promise((resolve) => {
      this.awaited.set(id, resolve);
      this.send({ ask: question, id });
    });
  }

  receive({ id, answer, notice, done, progress, turn = this.turn }) {
    clearTimeout(this.silence);
    this.silence = null;
    if (this.text.textContent === NO_ANSWER) this.show("waiting", "Waiting for Python…");
    for (const [ticket, resolve] of this.awaited) {
      if (ticket !== id && !notice) continue;
      this.awaited.delete(ticket);
      resolve(answer);
    }
    if (notice) {
      this.show("notice", notice);
      this.onNotice();
    } else if (turn !== this.turn) return;
    else if (progress) {
      this.showProgress(progress);
      this.post({ poll: true });
    } else if (done && this.state === "waiting") this.show("");
  }

  showProgress({ label, done }) {
    if (!label || this.state === "notice") return;
    this.bar.value = done;
    this.show("waiting", `${label}…`);
  }

  /** @param {"" | "waiting" | "notice"} state */
  show(state, text = "") {
    this.state = state;
    this.text.textContent = text;
    this.element.setAttribute("data-state", state);
    this.bar.hidden = this.stop.hidden = state !== "waiting";
    this.dismiss.hidden = state !== "notice";
  }
}
