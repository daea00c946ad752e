export const $ = (selector) => document.querySelector(selector);

/** Makes an element. Strings become text, never HTML. */
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** Makes a badge with a name's first letter, in a colour that the name decides. */
export function avatar(name) {
  const letters = [...name];
  const badge = element("i", { className: "avatar", ariaHidden: true }, letters[0] ?? "");
  const hue = letters.reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 360, 0);
  badge.style.setProperty("--hue", hue);
  return badge;
}

let problemTimer;

export function showProblem(error) {
  if (error.name === "AbortError") return; // its room was closed
  Object.assign($("#problem"), { textContent: error.message, hidden: false });
  clearTimeout(problemTimer);
  problemTimer = setTimeout(() => $("#problem").toggleAttribute("hidden", true), 6000);
}

/** Calls one of the routes in api.go. */
export async function api(method, path, fields = {}) {
  const response = await fetch(`/api/${path}?${new URLSearchParams(fields)}`, { method }).catch(() => {
    throw new Error("The server cannot be reached. Try again.");
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response.json();
}

/** Gives a form's fields to the action, and empties them if it succeeds. */
export function onSubmit(form, action) {
  form.onsubmit = async (event) => {
    event.preventDefault();
    try {
      await action(Object.fromEntries(new FormData(form)));
      form.reset();
    } catch (error) {
      showProblem(error);
    }
  };
}
