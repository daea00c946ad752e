import { connect, GaplessError, type State } from "@gapless-relay/client";
import { GaplessProvider, useClient, useEvents, useSubscription } from "@gapless-relay/client/react";
import { sharedSocket } from "@gapless-relay/client/shared";
import { erase, listStreams } from "@gapless-relay/client/streams";
import { countTabs } from "@gapless-relay/client/tabs";
import "@gapless-relay/client/worker";
import { createElement } from "react";

export async function follow(): Promise<State> {
  const client = await connect("/", { WebSocket: Math.random() ? WebSocket : sharedSocket(), token: async () => "" });
  for await (const event of await client.subscribe<{ id: number }>("a")) {
    // @ts-expect-error data has the type that was given
    event.data.name;
  }
  for (const { stream, newest } of (await listStreams(client, "*")).streams) await erase(client, stream, newest);
  return client.state;
}

function Orders(): number | undefined {
  const client = useClient();
  // @ts-expect-error there may be no client yet
  useSubscription("a", () => client.refreshToken());
  return useEvents<{ id: number }>(["a", "b"], { last: 5, keep: 5 }).events[0]?.data.id;
}

export const app = createElement(GaplessProvider, { address: "/", WebSocket }, createElement(Orders));
export const count: number = countTabs("a").count;
export const code: string = new GaplessError("closed", "").code;
