import { byId, element, setText } from "./dom.js";

export type Mark = "stored" | "received" | "missing" | "repaired";
export type Outcome = "passed" | "no-gap" | "failed";

/** A DemoView shows one demo: a cell for each event, the steps so far, and the verdict. */
export class DemoView {
  readonly #cells: HTMLElement[];

  constructor(events: number) {
    this.#cells = Array.from({ length: events }, () => element("i", ""));
    byId("cells").replaceChildren(...this.#cells);
    byId("steps").replaceChildren();
    byId("verdict").replaceChildren();
    delete byId("verdict").dataset.outcome;
  }

  mark(index: number, mark: Mark): void {
    this.#cells[index]?.setAttribute("data-mark", mark);
  }

  addStep(headline: string, detail: string): void {
    byId("demo-intro").hidden = true;
    byId("steps").append(element("li", "", element("b", "", headline), ` ${detail}`));
  }

  showVerdict(outcome: Outcome, text: string): void {
    byId("verdict").dataset.outcome = outcome;
    setText(byId("verdict"), text);
  }
}
