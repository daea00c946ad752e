// The guard of the declarations must tell breaks from additions. `make test-api` runs this.
import assert from "node:assert/strict";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { breaks, readRecording } from "../scripts/declarations.js";

const released = readRecording(
  fileURLToPath(new URL("../../../integration/testdata/releases/v0.1.0/typescript", import.meta.url)),
);

function edited(...edits) {
  const files = { ...released.files };
  for (const [module, from, to] of edits) {
    const name = `${module}.d.ts`;
    assert.ok(files[name].includes(from), `${name} lacks ${from}`);
    files[name] = files[name].replace(from, to);
  }
  return { ...released, files };
}

test("additions pass", () => {
  const grown = edited(
    ["types", "heartbeatMs?:", "retry?: boolean;\n    heartbeatMs?:"],
    ["types", "duplicate: boolean;", "duplicate: boolean;\n    node: string;"],
    ["types", 'from?: "now"', 'from?: "yesterday" | "now"'],
    ["client", "close(): void;", "close(reason?: string): void;\n    flush(): Promise<void>;"],
    ["client", "publish(stream: string,", "publish(stream: string | URL,"],
    ["subscription", "signal?: AbortSignal | undefined;", "signal?: AbortSignal | undefined;\n        batch?: number;"],
    ["errors", '"closed"', '"closed" | "moved"'],
    ["errors", "export declare const closed: () => GaplessError;\n", ""], // No entry point exports it.
    ["tabs", "export declare", "export declare function leader(): boolean;\nexport declare"],
  );
  assert.equal(breaks(released, grown), "");
});

for (const [name, edit, named] of [
  ["a function removed", ["tabs", "function countTabs", "function count"], /countTabs/],
  ["a type no longer exported", ["index", ", type Patterns", ""], /Patterns/],
  ["a class exported only as a type", ["index", ", GaplessError", ", type GaplessError"], /GaplessError/],
  ["an option removed", ["types", "    queueBytes?: number | undefined;\n", ""], /queueBytes/],
  ["a method's own option removed", ["subscription", "        signal?: AbortSignal | undefined;\n", ""], /signal/],
  ["an optional field removed", ["types", "    from?: string;\n", ""], /GaplessEvent\.from/],
  ["an option made required", ["types", "ephemeral?:", "ephemeral:"], /ephemeral/],
  ["an option narrowed", ["types", '"now" | "earliest"', '"now"'], /earliest/],
  ["a method's parameter narrowed", ["client", "data: unknown", "data: string"], /publish/],
  ["a result changed", ["types", "duplicate: boolean", "duplicate?: boolean"], /duplicate/],
  ["more asked of a socket", ["types", "send(text: string): void;", "send(text: string | Blob): void;"], /send/],
]) {
  test(`${name} fails`, () => assert.match(breaks(released, edited(edit)), named));
}

test("an entry point removed fails", () => {
  const { "./worker": _, ...entries } = released.entries;
  assert.match(breaks(released, { ...released, entries }), /\.\/worker/);
});
