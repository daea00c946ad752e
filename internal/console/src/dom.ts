/** Finds an element that index.html is known to have. */
export function byId<Kind extends Element = HTMLElement>(id: string): Kind {
  const found = document.querySelector<Kind>(`#${id}`);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

export type Content = Node | string;

/** Strings become text nodes, never markup. */
export function element(tag: string, className: string, ...children: Content[]): HTMLElement {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export const link = (href: string, className: string, ...children: Content[]) =>
  Object.assign(element("a", className, ...children), { href });

/** A table's cell. On a narrow screen, where the table has no head, it shows its label. */
export function cell(label: string, className: string, ...children: Content[]): HTMLElement {
  const made = element("td", className, ...children);
  made.dataset.label = label;
  return made;
}

/** Leaves equal text alone, which keeps a selection and spares a screen reader the repeat. */
export function setText(target: Element, text: string): void {
  if (target.textContent !== text) target.textContent = text;
}

/** Shows a line of text, in the colour of its outcome if it has one. */
export function report(id: string, text: string, outcome: "passed" | "failed" | "" = ""): void {
  setText(byId(id), text);
  byId(id).dataset.outcome = outcome;
}

/** Replaces a list's rows if they differ. A link that had the focus passes it to its successor. */
export function redraw(list: HTMLElement, rows: HTMLElement[]): void {
  if (rows.length === list.children.length && rows.every((row, at) => row.isEqualNode(list.children.item(at)))) return;
  const focused = list.querySelector<HTMLAnchorElement>("a:focus")?.href;
  list.replaceChildren(...rows);
  if (focused) [...list.querySelectorAll("a")].find(({ href }) => href === focused)?.focus({ preventScroll: true });
}

/** Not a click that asks the browser for a new tab or window. */
export const isPlainClick = (click: MouseEvent) => !(click.ctrlKey || click.metaKey || click.shiftKey || click.altKey);

export function onSubmit(id: string, handle: () => unknown): void {
  byId(id).onsubmit = (event) => {
    event.preventDefault();
    handle();
  };
}

export const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));
