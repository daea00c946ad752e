import { type Client, connect } from "served:client.js";
import { RELAY } from "./relay.js";

/** A RequestClient publishes and reads history on a connection of its own, since a stalled one would hear no answers. */
export class RequestClient {
  #token = "";
  #client: Promise<Client | undefined> = Promise.resolve(undefined);

  useToken(token: string): void {
    if (token !== this.#token) this.#client = this.#client.then((client) => void client?.close());
    this.#token = token;
  }

  /** Connects on first use, and again after a failure. */
  client(): Promise<Client> {
    const next = this.#client.then((client) =>
      client && client.state !== "closed" ? client : connect(RELAY, { token: this.#token }),
    );
    this.#client = next.catch(() => undefined);
    return next;
  }
}
