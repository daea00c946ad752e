// Builds dist, which npm packs: ES modules, and in dist/cjs the same for a require() that cannot load those.
import { execFileSync } from "node:child_process";
import { copyFileSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { shortenInternalNames } from "./internal-names.js";

const root = fileURLToPath(new URL("..", import.meta.url));
const [dist, cjs] = [join(root, "dist"), join(root, "dist/cjs")];

rmSync(dist, { recursive: true, force: true });
execFileSync(process.execPath, [join(root, "node_modules/typescript/bin/tsc"), "-p", root], { stdio: "inherit" });
const files = readdirSync(dist);
const entryPoints = files.filter((name) => name.endsWith(".js")).map((name) => join(dist, name));
await build({ entryPoints, outdir: dist, allowOverwrite: true, tsconfigRaw: {}, ...shortenInternalNames });
await build({
  entryPoints,
  outdir: cjs,
  format: "cjs",
  // Without import.meta, sharedSocket cannot find its worker unaided, and says so. Bundlers take the ES modules.
  logOverride: { "empty-import-meta": "silent" },
});
for (const name of files.filter((name) => name.endsWith(".d.ts"))) copyFileSync(join(dist, name), join(cjs, name));
writeFileSync(join(cjs, "package.json"), '{ "type": "commonjs" }\n');
