import assert from "node:assert/strict";
import { gzipSync } from "node:zlib";
import { build, transform } from "esbuild";
import { dev, scratch, test, together } from "../harness/index.js";
import { example, fixture, newProject, node, tarball, tool } from "./project.js";

const REQUIRING = `
const { connect, GaplessError } = require("@gapless-relay/client");
for (const entry of ["streams", "latest", "presence", "consumer", "tabs", "shared", "react"]) require("@gapless-relay/client/" + entry);
connect(process.argv[2], { WebSocket: require("ws") }).then(async (client) => {
  const error = await client.publish("a b", 1).catch((error) => error);
  const imported = await import("@gapless-relay/client");
  console.log(error instanceof GaplessError, error instanceof imported.GaplessError);
  client.close();
});
`;

const RENDERING = `
import { createElement } from "react";
import { renderToString } from "react-dom/server";
import App from "./App.js";

globalThis.fetch = globalThis.WebSocket = function () { process.exit(1); };
console.log(renderToString(createElement(App, { room: "a" })));
`;

together("the packed package", () => {
  test("passes publint", () => tool(scratch, "publint", "--strict", tarball));

  test("passes arethetypeswrong", () => tool(scratch, "@arethetypeswrong/cli", "--no-definitely-typed", tarball));

  test("type-checks and runs the docs' example, without React", async () => {
    const text = example("docs/js-client.md", "js", dev.url);
    const project = newProject(["ws", "@types/ws"], { "example.ts": text, "example.js": text });
    await tool(project, "typescript", "--noEmit", "--strict", "--module", "nodenext", "example.ts");
    assert.equal(await node(project, "example.js"), 'orders.eu {"id":7}');
    await assert.rejects(node(project, "--eval", 'require("react")'), /Cannot find module 'react'/);
  });

  test("has types for ES modules and for CommonJS", async () => {
    const project = newProject(["@types/react"], { "a.mts": fixture("typed.ts"), "b.cts": fixture("typed.ts") });
    await tool(project, "typescript", "--noEmit", "--strict", "--module", "node16", "a.mts", "b.cts");
  });

  test("loads by require, and as one copy where Node can require an ES module", async () => {
    const project = newProject(["ws", "react"], { "main.cjs": REQUIRING });
    assert.equal(await node(project, "--no-experimental-require-module", "main.cjs", dev.url), "true false");
    assert.equal(await node(project, "main.cjs", dev.url), "true true");
  });

  test("renders the React example on a server, and connects to nothing", async () => {
    const app = await transform(example("docs/frameworks.md", "jsx", dev.url), { loader: "jsx", jsx: "automatic" });
    const project = newProject(["react", "react-dom"], { "App.js": app.code, "main.js": RENDERING });
    assert.equal(await node(project, "main.js"), '<p>connecting</p><ul></ul><button disabled="">Say hello</button>');
  });

  test("adds under 10 KB gzipped to an application's bundle", async (t) => {
    const stdin = { contents: 'export * from "@gapless-relay/client";', resolveDir: newProject([], {}) };
    const { outputFiles } = await build({ stdin, bundle: true, minify: true, format: "esm", write: false });
    const { length } = gzipSync(outputFiles[0].contents);
    t.diagnostic(`${length} bytes`);
    assert.ok(length < 10_000, `it is ${length} bytes; give a new feature an entry point of its own`);
  });
});
