import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { promisify } from "node:util";

const running = new Set();

// SIGTERM rather than SIGKILL, so that "gapless dev" takes its Postgres with it.
process.on("exit", () => {
  for (const child of running) child.kill();
});
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => process.exit(1));

/** The environment without the developer's own relay settings. */
const env = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !name.startsWith("GAPLESS_") || name.startsWith("GAPLESS_POSTGRES_")),
);

/** Runs a program to its end, and returns its output. */
export async function run(program, args, options) {
  try {
    return (await promisify(execFile)(program, args, { env, timeout: 240_000, ...options })).stdout.trim();
  } catch (error) {
    throw new Error(`${error.message}\n${error.stdout}`);
  }
}

/** Starts a program, and waits until its output matches. */
export async function start(program, args, ready) {
  const child = spawn(program, args, { env, stdio: ["ignore", "pipe", "pipe"] });
  running.add(child);
  const exited = once(child, "exit").finally(() => running.delete(child));
  let output = "";
  const match = await new Promise((resolve, reject) => {
    const fail = (why) => reject(new Error(`${program} ${args[0]} ${why}:\n${output}`));
    setTimeout(fail, 120_000, "did not get ready").unref();
    exited.then(() => fail("ended"), reject);
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (text) => {
        output = (output + text).slice(-20_000);
        if (ready.test(output)) resolve(ready.exec(output));
      });
    }
  });
  const stop = async (signal = "SIGTERM") => {
    child.kill(signal);
    await exited;
  };
  return { match, stop, output: () => output };
}
