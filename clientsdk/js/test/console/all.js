// The quick tests in ../browser are part of "make test". The others are in this folder, and each also runs alone.
import { readdirSync } from "node:fs";

process.env.TEST_PREFIX = "yes";
const testsIn = (folder) =>
  readdirSync(new URL(folder, import.meta.url))
    .filter((name) => name.endsWith(".test.js"))
    .map((name) => folder + name);
const files = [...testsIn("../browser/").filter((path) => path.includes("/console-")), ...testsIn("./")];
await Promise.all(files.map((path) => import(path)));
