import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";
import { until } from "../harness/index.js";

/** Waits until `get` gives the expected value, and otherwise fails with the difference. */
export async function eventually(get, expected) {
  await until("a value", async () => isDeepStrictEqual(await get(), expected)).catch(async () =>
    assert.deepEqual(await get(), expected),
  );
}

/** Collects the errors and warnings in a context's consoles, apart from a browser's own about the network. */
export function expectQuietConsole(t, context) {
  const lines = [];
  context.on("console", (line) => {
    const isComplaint = ["error", "warning"].includes(line.type());
    if (isComplaint && !/^(WebSocket connection|Failed to load resource)/.test(line.text())) lines.push(line.text());
  });
  t.after(() => assert.deepEqual(lines, []));
}
