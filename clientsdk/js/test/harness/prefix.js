import { once } from "node:events";
import { createServer, request as send } from "node:http";
import { connect } from "node:net";
import { pipeline } from "node:stream";

const PREFIX = "/tools/relay";

/** Serves a relay under a path, as a proxy does, and returns that URL. Other paths are given to `onStray`. */
export async function behindPrefix(t, relayURL, onStray) {
  const { hostname: host, port } = new URL(relayURL);
  const sockets = new Set();
  const strip = ({ url }) => (url.startsWith(`${PREFIX}/`) ? url.slice(PREFIX.length) : void onStray(url));
  const server = createServer((request, response) => {
    const path = strip(request);
    if (!path) return response.writeHead(404).end();
    const onward = send(
      { host, port, path, method: request.method, headers: request.headers, agent: false },
      (answer) => pipeline(answer, response.writeHead(answer.statusCode, answer.headers), () => {}),
    );
    request.pipe(onward).on("error", () => response.destroy());
  });
  server.on("upgrade", (request, socket) => {
    const path = strip(request);
    if (!path) return socket.destroy();
    const relay = connect(port, host);
    const headers = Object.entries(request.headers).map(([name, value]) => `${name}: ${value}\r\n`);
    relay.write(`GET ${path} HTTP/1.1\r\n${headers.join("")}\r\n`);
    sockets.add(socket);
    pipeline(socket, relay, socket, () => sockets.delete(socket));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => {
    server.close().closeAllConnections();
    for (const socket of sockets) socket.destroy();
  });
  return `http://127.0.0.1:${server.address().port}${PREFIX}`;
}
