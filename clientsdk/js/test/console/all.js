// Runs every test of this folder in one process, so that they share the harness. Each also runs alone.
import { readdirSync } from "node:fs";

process.env.TEST_PREFIX = "yes";
const files = readdirSync(new URL(".", import.meta.url)).filter((name) => name.endsWith(".test.js"));
await Promise.all(files.map((name) => import(`./${name}`)));
