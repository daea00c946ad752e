// The quick tests in ../browser run in Chromium with "make test". The others are here, and each also runs alone.
import { readdirSync } from "node:fs";

process.env.TEST_PREFIX = "yes";
const testsIn = (folder) =>
  readdirSync(new URL(folder, import.meta.url))
    .filter((name) => name.endsWith(".test.js"))
    .map((name) => folder + name);
const quick = testsIn("../browser/").filter((path) => path.includes("/console-"));
const files = [...(process.env.TEST_BROWSER === "firefox" ? quick : []), ...testsIn("./")];
await Promise.all(files.map((path) => import(path)));
