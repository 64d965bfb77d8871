/** The line to Python: requests and answers, and a note on the picture while one is awaited. */

export class Channel {
  /** @param {object} model */
  constructor(model) {
    this.model = model;
    /** @type {Map<string, (answer: any) => void>} */
    this.awaited = new Map();
    this.onNotice = () => {};
    this.text = html("span");
    this.bar = html("progress");
    this.stop = button("Stop", "Stop this work", () => model.send({ stop: true }));
    this.dismiss = button("OK", "Hide this message", () => this.show(""));
    const parts = [this.text, this.bar, this.stop, this.dismiss];
    this.element = html("div", { class: "gk-toast", role: "status" }, ...parts);
    this.receive = this.receive.bind(this);
    this.showProgress = this.showProgress.bind(this);
    model.on("msg:custom", this.receive);
    model.on("change:_busy", this.showProgress);
    this.show("");
  }

  destroy() {
    this.model.off("msg:custom", this.receive);
    this.model.off("change:_busy", this.showProgress);
  }

  send(message) {
    this.bar.removeAttribute("value");
    this.show("waiting", "Waiting for Python…");
    this.model.send(message);
  }

  /** Resolves to the answer, or to nothing if Python sends a notice in its place. */
  ask(...question) {
    const id = Math.random().toString(36);
    return new Promise((resolve) => {
      this.awaited.set(id, resolve);
      this.send({ ask: question, id });
    });
  }

  receive({ id, answer, notice, done }) {
    for (const [ticket, resolve] of this.awaited) {
      if (ticket !== id && !notice) continue;
      this.awaited.delete(ticket);
      resolve(answer);
    }
    if (notice) {
      this.show("notice", notice);
      this.onNotice();
    } else if (done && this.state === "waiting") this.show("");
  }

  showProgress() {
    const { label, done } = this.model.get("_busy");
    if (label) {
      this.bar.value = done;
      this.show("waiting", `${label}…`);
    } else if (this.state === "waiting") this.show("");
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
