// Packs the package once, and makes projects that have installed it.
import assert from "node:assert/strict";
import { cpSync, mkdirSync, mkdtempSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { root, run, scratch } from "../harness/index.js";

const source = join(root, "clientsdk/js");
const npm = (cwd, ...args) => run("npm", [...args, "--silent"], { cwd, shell: process.platform === "win32" });

export const tarball = join(scratch, await npm(source, "pack", "--pack-destination", scratch));
const installed = join(scratch, "installed");
mkdirSync(installed);
writeFileSync(join(installed, "package.json"), '{"type":"module"}');
await npm(installed, "install", "--offline", "--no-audit", "--ignore-scripts", tarball);

/** Returns a new folder with the package, links to some of our development dependencies, and files (name to text). */
export function newProject(dependencies, files) {
  const folder = mkdtempSync(join(scratch, "project-"));
  cpSync(installed, folder, { recursive: true });
  for (const name of dependencies) {
    const link = join(folder, "node_modules", name);
    mkdirSync(dirname(link), { recursive: true });
    symlinkSync(join(source, "node_modules", name), link, "junction");
  }
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
  return folder;
}

export const node = (cwd, ...args) => run(process.execPath, args, { cwd });

/** Runs the program that one of our development dependencies provides. */
export function tool(cwd, dependency, ...args) {
  const folder = join(source, "node_modules", dependency);
  const { bin } = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
  return node(cwd, join(folder, typeof bin === "string" ? bin : Object.values(bin)[0]), ...args);
}

/** Returns a file of ./app. */
export const fixture = (name) => readFileSync(new URL(`app/${name}`, import.meta.url), "utf8");

/** Returns a page's example in a language, by default its first, with the relay's address put in. */
export function example(page, language, address, index = 0) {
  const blocks = new RegExp(`\`\`\`${language}\\r?\\n(.*?)\`\`\``, "gs");
  const found = [...readFileSync(join(root, page), "utf8").matchAll(blocks)][index];
  assert.ok(found, `${page} has no example in ${language}`);
  return found[1].replace("localhost:7480", address);
}
