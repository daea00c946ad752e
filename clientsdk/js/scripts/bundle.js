// Builds the modules that the relay embeds. With --check, fails if the committed ones are stale.
import { readFile, writeFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const client = {
  absWorkingDir: fileURLToPath(new URL("..", import.meta.url)),
  entryPoints: {
    client: "src/index.ts",
    streams: "src/streams.ts",
    latest: "src/latest.ts",
    tabs: "src/tabs.ts",
    shared: "src/shared.ts",
    worker: "src/worker.ts",
  },
  outdir: "../../internal/jsclient",
  banner: { js: "// Code generated from clientsdk/js by make bundle. DO NOT EDIT." },
  bundle: true,
  minify: true,
  format: "esm",
  target: "es2022",
  write: false,
};

// The console imports the client from the relay, as any other page does.
const served = (build) =>
  build.onResolve({ filter: /^served:/ }, ({ path }) => ({ path: path.replace("served:", "../v1/"), external: true }));
const consolePage = {
  ...client,
  entryPoints: { console: "../../internal/console/src/main.ts" },
  outdir: "../../internal/console/static",
  banner: { js: "// Code generated from internal/console/src by make bundle. DO NOT EDIT." },
  plugins: [{ name: "served", setup: served }],
};

const outputFiles = (await Promise.all([build(client), build(consolePage)])).flatMap((result) => result.outputFiles);

for (const { path, text } of outputFiles) {
  if (!process.argv.includes("--check")) {
    await writeFile(path, text);
  } else if (text !== (await readFile(path, "utf8").catch(() => "")).replaceAll("\r\n", "\n")) {
    console.error(`${path} is stale; run "make bundle" and commit the result.`);
    process.exitCode = 1;
  }
}
