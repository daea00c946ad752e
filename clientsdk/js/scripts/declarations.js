// Holds the package's TypeScript declarations to those of a release.
//
//   node scripts/declarations.js record FOLDER   writes today's declarations there
//   node scripts/declarations.js check FOLDER    fails if a program written against FOLDER could stop compiling
//
// The compiler is the judge. Each entry point must be assignable to the recorded one, which covers parameters and
// results in the right direction. Assignability overlooks a missing optional member, so member names are compared too.
import { execFileSync, spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("..", import.meta.url));
const tsc = join(root, "node_modules/typescript/bin/tsc");
const timeout = 120_000;

/** @typedef {{entries: Record<string, string>, files: Record<string, string>}} Declarations */

const declarationFile = (module) => basename(module).replace(/\.js$/, ".d.ts");

function inScratchFolder(use) {
  const folder = mkdtempSync(join(tmpdir(), "gapless-declarations-"));
  try {
    return use(folder);
  } finally {
    rmSync(folder, { recursive: true });
  }
}

/** Reads the entry points' files, and those that they import. @returns {Declarations} */
function readReachable(folder, entries) {
  const files = {};
  const names = new Set(Object.values(entries));
  for (const name of names) {
    files[name] = readFileSync(join(folder, name), "utf8").replaceAll("\r\n", "\n");
    for (const [, module] of files[name].matchAll(/"(\.\/[^"]+\.js)"/g)) names.add(declarationFile(module));
  }
  return { entries, files };
}

function compile() {
  const { exports } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
  const entries = Object.fromEntries(Object.entries(exports).map(([entry, { types }]) => [entry, basename(types)]));
  return inScratchFolder((folder) => {
    const flags = ["-p", root, "--emitDeclarationOnly", "--removeComments", "--outDir", folder];
    execFileSync(process.execPath, [tsc, ...flags], { stdio: "inherit", timeout });
    return readReachable(folder, entries);
  });
}

/** @returns {Declarations} */
export function readRecording(folder) {
  return readReachable(folder, JSON.parse(readFileSync(join(folder, "entries.json"), "utf8")));
}

function writeFiles(folder, files) {
  mkdirSync(folder, { recursive: true });
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
}

/** Maps each type that a file exports to the number of its type parameters. */
function exportedTypes(files, name) {
  const types = new Map();
  for (const [, type, parameters] of files[name].matchAll(
    /^export (?:declare )?(?:interface|type|class) (\w+)(<.*?>)?/gm,
  )) {
    types.set(type, parameters?.split(",").length ?? 0);
  }
  for (const [, list, module] of files[name].matchAll(/^export (?:type )?(\*|\{.*\}) from "(.+)";/gm)) {
    for (const [type, parameters] of exportedTypes(files, declarationFile(module))) {
      const listed = list === "*" ? [] : list.match(new RegExp(`(?<! as )\\b${type}\\b(?: as (\\w+))?`));
      if (listed) types.set(listed[1] ?? type, parameters);
    }
  }
  return types;
}

/**
 * Rewrites what would blunt the comparison. The compiler lets a method's parameter become narrower, but not that of a
 * call signature. And two copies of a class with private members are never assignable.
 */
function sharpen(files) {
  const overloads = /^ {4}(?!constructor\b)(\w+\??)(?=[(<])(?:.*\{\n(?: {5,}.*\n)+ {4}(?=\}))*.*;\n/gm;
  const rewrite = (text) =>
    text
      .replace(/^ {4}(#private|private .*|protected .*);\n/gm, "")
      .replace(overloads, (method, name) => `    ${name}: {${method.slice(4 + name.length)}    };\n`)
      .replace(/^ {4}(\w+\??): \{(?=[(<])(?:.*\n)+?(?= {4}(?!\}|\1:)\S|\})/gm, (group, name) =>
        group.replaceAll(`    };\n    ${name}: {`, "        "),
      );
  return Object.fromEntries(Object.entries(files).map(([name, text]) => [name, rewrite(text)]));
}

// Members lists names such as "Client.publish(2).key". Each exported type is listed by itself, so it need not go deep.
const helpers = `
type Members<T, Path extends string, Depth extends 0[] = []> =
  Depth["length"] extends 4 ? never
  : T extends string | number | boolean | null | undefined | AbortSignal | URL | Promise<unknown> | readonly unknown[] ? never
  : T extends ((...args: infer Args) => unknown) | (new (...args: infer Args) => unknown)
    ? { [I in keyof Args]-?: Members<Args[I], \`\${Path}(\${I})\`, [0, ...Depth]> }[number]
  : { [K in keyof T & string]: \`\${Path}.\${K}\` | Members<T[K], \`\${Path}.\${K}\`, [0, ...Depth]> }[keyof T & string];
declare function missing<Was, Is>(): Exclude<Was, Is>;
`;

function comparison(was, is, entry) {
  const module = ({ entries }) => entries[entry].replace(/\.d\.ts$/, ".js");
  const keepsMembers = (type, path) =>
    `missing<Members<${type("Was")}, "${path}">, Members<${type("Is")}, "${path}">>() satisfies never;`;
  const lines = [
    `import * as Was from "./was/${module(was)}";`,
    `import * as Is from "./is/${module(is)}";`,
    helpers,
    "Is satisfies typeof Was;",
    keepsMembers((side) => `typeof ${side}`, ""),
  ];
  for (const [type, parameters] of exportedTypes(was.files, was.entries[entry])) {
    const typeArguments = parameters ? `<${Array(parameters).fill("never")}>` : "";
    lines.push(keepsMembers((side) => `${side}.${type}${typeArguments}`, type));
  }
  return lines.join("\n");
}

/** Returns what breaks between two sets of declarations, or "" if nothing does. */
export function breaks(was, is) {
  const gone = Object.keys(was.entries).filter((entry) => !(entry in is.entries));
  if (gone.length > 0) return `package.json no longer exports ${gone.join(", ")}\n`;
  return inScratchFolder((folder) => {
    writeFiles(join(folder, "was"), sharpen(was.files));
    writeFiles(join(folder, "is"), sharpen(is.files));
    const { target, module, lib } = JSON.parse(readFileSync(join(root, "tsconfig.json"), "utf8")).compilerOptions;
    const paths = { react: [join(root, "node_modules/@types/react/index.d.ts")] };
    const compilerOptions = { target, module, lib, paths, types: [], strict: true, exactOptionalPropertyTypes: true };
    const project = { "package.json": '{"type":"module"}', "tsconfig.json": JSON.stringify({ compilerOptions }) };
    for (const [entry, file] of Object.entries(was.entries)) {
      project[file.replace(/\.d\.ts$/, ".ts")] = comparison(was, is, entry);
    }
    writeFiles(folder, project);
    const result = spawnSync(process.execPath, [tsc, "--noEmit"], { cwd: folder, encoding: "utf8", timeout });
    if (result.error) throw result.error;
    return result.status === 0 ? "" : result.stdout + result.stderr || "tsc failed with no output\n";
  });
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const [action, folder] = process.argv.slice(2);
  if (action === "record" && folder) {
    const { entries, files } = compile();
    writeFiles(folder, { ...files, "entries.json": `${JSON.stringify(entries, null, 2)}\n` });
  } else if (action === "check" && folder) {
    const found = breaks(readRecording(folder), compile());
    process.stderr.write(found);
    process.exitCode = found ? 1 : 0;
  } else {
    console.error("Usage: node scripts/declarations.js record|check FOLDER");
    process.exitCode = 2;
  }
}
