import type { Socket, SocketClass } from "served:client.js";
import { quoteData } from "./json-text.js";

/** Wraps a socket so that the client gives each event's data as the text that was stored. */
export function exactSocket(Inner: SocketClass): SocketClass {
  return class extends Inner implements Socket {
    override addEventListener(type: string, listener: (event: never) => void): void {
      const listen = listener as (event: { data: unknown }) => void;
      const quote = ({ data }: { data: unknown }) => listen({ data: quoteData(`${data}`) });
      super.addEventListener(type as "message", type === "message" ? quote : listen);
    }
  };
}
