/** What is too large for the details panel, laid over the picture: source code, or a long list. */

export class Sheet {
  /** @param {import("./explorer.js").Explorer} explorer */
  constructor(explorer) {
    this.explorer = explorer;
    this.title = html("b");
    this.tabs = html("div", { class: "gk-actions" });
    this.body = html("div", { class: "gk-sheet-body" });
    const close = button("Close", "Back to the picture", () => this.close());
    const head = html("div", { class: "gk-sheet-head" }, this.title, this.tabs, close);
    this.element = html("div", { class: "gk-sheet", tabindex: "-1", hidden: "" }, head, this.body);
    this.element.addEventListener("keydown", (event) => event.key === "Escape" && this.close());
  }

  async open(which) {
    const sheet = await this.explorer.channel.ask("sheet", ...which);
    if (!sheet) return;
    this.title.textContent = sheet.title;
    this.tabs.innerHTML = sheet.tabs;
    this.body.innerHTML = sheet.html ?? "";
    this.element.hidden = false;
    if (sheet.table) {
      const table = new Table(this.explorer);
      this.body.append(table.element);
      table.show(sheet.table, [], false);
    }
    this.element.focus({ preventScroll: true });
  }

  close() {
    this.element.hidden = true;
    this.body.replaceChildren();
  }
}
