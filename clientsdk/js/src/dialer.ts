import { onAbort, throwIfAborted } from "./abort.js";
import { type Address, parseAddresses } from "./address.js";
import { Connection } from "./connection.js";
import { badRequest, connectionFailed, GaplessError, hasCode } from "./errors.js";
import { HEARTBEAT_MS, now } from "./timing.js";
import { fetchToken } from "./token.js";
import type { ClientOptions, SocketClass } from "./types.js";
import type { Welcome } from "./wire.js";

export interface Dialed {
  connection: Connection;
  welcome: Welcome;
}

/** A Dialer opens connections to the relay's nodes in turn, starting at a random one. */
export class Dialer {
  readonly #nodes: { url: string; notBefore: number }[];
  readonly #token: ClientOptions["token"];
  readonly #WebSocket: SocketClass;
  readonly #heartbeatMs: number;

  constructor(
    address: Address,
    { token, WebSocket = globalThis.WebSocket, heartbeatMs = HEARTBEAT_MS }: ClientOptions,
  ) {
    if (!WebSocket)
      throw badRequest('there is no global WebSocket; pass that of the "ws" package as the option WebSocket');
    if (!(Number.isInteger(heartbeatMs) && heartbeatMs >= 100 && heartbeatMs <= 60_000)) {
      throw badRequest(`heartbeatMs is ${heartbeatMs}; use 100 to 60000`);
    }
    if (token && typeof token !== "string" && typeof token !== "function") {
      throw badRequest("token must be a string, or a function that gets one");
    }
    this.#nodes = parseAddresses(address).map((url) => ({ url, notBefore: 0 }));
    this.#nodes.push(...this.#nodes.splice(0, Math.random() * this.#nodes.length));
    this.#token = token;
    this.#WebSocket = WebSocket;
    this.#heartbeatMs = heartbeatMs;
  }

  /** How long it is until some node's Retry-After has passed. */
  get retryAfterMs(): number {
    return Math.max(0, Math.min(...this.#nodes.map((node) => node.notBefore)) - now());
  }

  /** Tries each node once. The signal also ends the connection that results. */
  async dial(signal: AbortSignal): Promise<Dialed> {
    let failure: unknown = connectionFailed("every address said to retry later");
    for (const node of [...this.#nodes]) {
      this.#nodes.push(...this.#nodes.splice(0, 1));
      if (now() < node.notBefore) continue;
      const token = await fetchToken(this.#token, signal);
      throwIfAborted(signal);
      let connection: Connection | undefined;
      try {
        connection = new Connection(this.#WebSocket, node.url, token, this.#heartbeatMs);
        const removeListener = onAbort(signal, (reason) => connection?.fail(reason));
        onAbort(connection.ended, removeListener);
        return { connection, welcome: await connection.welcomed };
      } catch (error) {
        throwIfAborted(signal);
        node.notBefore = now() + (connection?.retryAfterMs ?? 0);
        if (hasCode(failure, "unauthorized")) continue; // it says more than that another node is down
        failure = error instanceof GaplessError ? error : connectionFailed(`cannot connect to ${node.url}: ${error}`);
      }
    }
    throw failure;
  }
}
