import assert from "node:assert/strict";
import { cpSync, mkdtempSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { dev, root, run, scratch } from "../harness/index.js";
import { start } from "../harness/processes.js";

/** Runs SQL on the database of `dev`, and returns its rows as lines. */
export const sql = (text) => run("psql", [dev.databaseURL, "-XAtq", "-v", "ON_ERROR_STOP=1", "-c", text]);

/** Copies an example to a folder that stands for the checkout. The copy uses this relay, and any free port. */
function copyExample(name, relayURL) {
  const checkout = mkdtempSync(join(scratch, "checkout-"));
  const folder = join(checkout, "examples", name);
  cpSync(join(root, "examples", name), folder, { recursive: true });
  for (const file of readdirSync(folder, { recursive: true }).filter((file) => /\.(js|py|md)$/.test(file))) {
    const text = readFileSync(join(folder, file), "utf8");
    writeFileSync(join(folder, file), text.replaceAll("http://127.0.0.1:7480", relayURL).replaceAll(/\b8000\b/g, "0"));
  }
  return { checkout, readme: readFileSync(join(folder, "README.md"), "utf8") };
}

/**
 * Returns a function that types the next command of an example's README. The first two start `dev` and export its
 * database's URL, which the harness has done. With `ready`, the command is left running once its output matches.
 * In place of `go run`, it runs the program of that name in the scratch folder.
 */
export function openReadme(t, name, relayURL = dev.url) {
  const { checkout, readme } = copyExample(name, relayURL);
  const [startsDev, exportsURL, ...lines] = [...readme.matchAll(/```sh\n(.*?)\n```/gs)].flatMap(([, block]) =>
    block.split("\n"),
  );
  assert.equal(startsDev, "go run ./cmd/gapless dev");
  assert.match(exportsURL, /^export GAPLESS_DATABASE_URL=/);
  const running = [];
  t.after(async () => {
    await Promise.all(running.map(({ stop }) => stop()));
    assert.deepEqual(lines, [], "the test left commands of the README untried");
  });

  return async (ready) => {
    const command = lines
      .shift()
      .replace(/^go run \S+\/(\w+)/, (_, program) => join(scratch, program))
      .replace(/ & .*/, "");
    const script = `cd "$1"; export GAPLESS_DATABASE_URL="$2" GAPLESS_URL="$3" PYTHONUNBUFFERED=1; exec ${command}`;
    const args = ["-ec", script, "bash", checkout, dev.databaseURL, dev.url];
    if (!ready) return run("bash", args);
    running.push(await start("bash", args, ready));
    return running.at(-1);
  };
}
