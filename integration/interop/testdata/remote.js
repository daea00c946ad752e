/** Runs the functions that the test at `site` asks for, one at a time, and sends back each result. */
export async function serve(site, functions) {
  for (let result = {}; ; ) {
    const response = await fetch(`${site}/next`, { method: "POST", body: JSON.stringify(result) });
    const { name, args } = await response.json();
    try {
      result = { value: await functions[name](...(args ?? [])) };
    } catch (error) {
      result = { error: `${error}\n${error.stack}` };
    }
  }
}

/** Gets a token from the test, as a page would from its own server. */
export async function fetchToken(site) {
  const response = await fetch(`${site}/token`, { cache: "no-store" });
  if (!response.ok) throw new Error(`the token's server answered ${response.status}`);
  return response.text();
}
