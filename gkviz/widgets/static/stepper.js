/** The strip below the picture that steps through a run, with the memory curve above its slider. */

const PAUSE = 1100; // milliseconds at each step while playing

export class Stepper {
  /** @param {import("./explorer.js").Explorer} explorer */
  constructor(explorer) {
    this.explorer = explorer;
    /** @type {string[]} the name to select at each step */
    this.steps = [];
    /** @type {number | null} the step that the user has come to; none after a plain click */
    this.current = null;
    this.position = -1;
    this.timer = null;
    this.play = button("Play", "Play all the steps", () => (this.timer ? this.pause() : this.start()));
    this.chart = html("div");
    this.cursor = html("div", { class: "gk-chart-cursor" });
    this.slider = html("input", { type: "range", min: "0", "aria-label": "Step" });
    this.slider.addEventListener("input", () => this.go(+this.slider.value));
    this.caption = html("div", { class: "gk-step-caption", "aria-live": "polite" });
    this.element = html(
      "div",
      { class: "gk-stepper" },
      button("◀", "Step back", () => this.move(-1)),
      this.play,
      button("▶", "Step on", () => this.move(1)),
      html("div", { class: "gk-track" }, this.chart, this.cursor, this.slider),
      this.caption,
    );
  }

  destroy() {
    this.pause();
  }

  show({ steps = [], chart = "", hint }, { step, caption }) {
    if (steps.length !== this.steps.length) this.leave();
    this.steps = steps;
    this.element.hidden = !steps.length;
    setHtml(this.chart, chart);
    // An answer to an earlier press must not take the stepper back.
    if (this.current !== null && step !== this.current && this.isAwaiting) return;
    this.isAwaiting = false;
    this.position = step ?? -1;
    if (this.current !== null) this.current = step ?? null;
    this.slider.max = steps.length - 1;
    this.slider.value = Math.max(this.position, 0);
    this.cursor.hidden = this.position < 0 || !chart;
    this.cursor.style.left = `${(100 * (this.position + 0.5)) / steps.length}%`;
    const text = `step ${this.position + 1} of ${steps.length}: ${caption}`;
    this.caption.textContent = this.position < 0 ? hint : text;
  }

  /** Step on from the selection, as if the user had come there by stepping. */
  resume() {
    if (this.position >= 0) this.go(this.position);
  }

  move(direction) {
    this.pause();
    this.go(this.position + direction);
  }

  go(step) {
    this.current = this.position = Math.min(Math.max(step, 0), this.steps.length - 1);
    this.isAwaiting = true;
    this.explorer.select([this.steps[this.current]], { stepping: true });
    this.explorer.stage.dim();
  }

  start() {
    this.play.textContent = "Pause";
    const isAtEnd = () => this.position >= this.steps.length - 1;
    this.timer = setInterval(() => {
      if (isAtEnd()) this.pause();
      else if (!this.isAwaiting) this.go(this.position + 1);
    }, PAUSE);
    this.go(isAtEnd() ? 0 : this.position + 1);
  }

  pause() {
    clearInterval(this.timer);
    this.timer = null;
    this.play.textContent = "Play";
  }

  leave() {
    this.pause();
    this.current = null;
    this.explorer.stage.dim();
  }
}
