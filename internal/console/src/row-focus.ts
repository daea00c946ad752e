const STEPS: Record<string, number> = {
  ArrowDown: 1,
  ArrowUp: -1,
  PageDown: 10,
  PageUp: -10,
  End: Number.POSITIVE_INFINITY,
  Home: Number.NEGATIVE_INFINITY,
};

/** RowFocus makes a list one stop for Tab, at the row that last had the focus. The arrow keys move within it. */
export class RowFocus {
  #stop: HTMLElement | null = null;
  /** The user has been on that row. Otherwise the stop is whichever row is first. */
  #visited = false;

  constructor(readonly list: HTMLElement) {
    list.addEventListener("focusin", ({ target }) => {
      this.#moveStop(target as HTMLElement);
      this.#visited = true;
    });
    list.addEventListener("keydown", (event) => {
      const step = STEPS[event.key];
      if (!step || event.altKey || event.metaKey) return;
      event.preventDefault();
      const rows = [...list.children] as HTMLElement[];
      rows[Math.max(0, Math.min(rows.length - 1, rows.indexOf(event.target as HTMLElement) + step))]?.focus();
    });
  }

  /** Call it after rows have come or gone. */
  update(): void {
    this.#visited &&= Boolean(this.#stop?.isConnected);
    if (!this.#visited) this.#moveStop(this.list.firstElementChild as HTMLElement | null);
  }

  #moveStop(row: HTMLElement | null): void {
    if (row === this.#stop) return;
    if (this.#stop) this.#stop.tabIndex = -1;
    if (row) row.tabIndex = 0;
    this.#stop = row;
  }
}
