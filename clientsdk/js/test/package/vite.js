import { build, createServer, preview } from "vite";

const local = { host: "127.0.0.1", port: 0 };
const config = (root, plugins) => ({ root, plugins, configFile: false, logLevel: "error" });

export const pageFor = (script) =>
  `<!doctype html><title>Test</title><main></main><script type="module" src="/${script}"></script>`;

function originOf(t, server) {
  t.after(() => server.close());
  return `http://127.0.0.1:${server.httpServer.address().port}`;
}

// Vite takes the libraries' variant from NODE_ENV, which it sets only once in a process. So these two must take turns.

/** Serves a project as "vite dev" does, where StrictMode runs each effect twice. Returns the origin. */
export async function serveInDevelopment(t, root, plugins) {
  process.env.NODE_ENV = "development";
  const server = await createServer({ ...config(root, plugins), server: local });
  return originOf(t, await server.listen());
}

/** Builds a project, and serves the result. Returns the origin. */
export async function serveBuilt(t, root, plugins) {
  process.env.NODE_ENV = "production";
  await build(config(root, plugins));
  return originOf(t, await preview({ ...config(root), preview: local }));
}
