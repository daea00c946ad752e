import { countTabs, type Tabs } from "served:tabs.js";
import { byId, setText } from "./dom.js";
import { counted } from "./format.js";

/** The TabsHint says when other tabs follow the same patterns. */
export class TabsHint {
  #name = "";
  #tabs: Tabs | undefined;
  /** Lasts until this tab is alone again, or follows something else. */
  #dismissed = false;

  constructor() {
    byId("hint-dismiss").onclick = () => {
      this.#dismissed = true;
      this.#render();
      byId("tab-events").focus();
    };
  }

  watch(patterns: string[]): void {
    const name = `console ${[...patterns].sort()}`;
    if (name === this.#name) return;
    this.#name = name;
    this.#tabs?.close();
    this.#tabs = countTabs(name);
    this.#tabs.onChange(() => this.#render());
    this.#render();
  }

  #render(): void {
    const others = (this.#tabs?.count ?? 1) - 1;
    if (others === 0) this.#dismissed = false;
    byId("hint").hidden = others === 0 || this.#dismissed;
    setText(byId("hint-text"), `This view is also open in ${counted(others, "other tab")}.`);
  }
}
