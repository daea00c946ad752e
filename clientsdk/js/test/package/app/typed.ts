import { connect, GaplessError, type State } from "@gapless-relay/client";
import { latest } from "@gapless-relay/client/latest";
import { GaplessProvider, useClient, useEvents, useLatest, useSubscription } from "@gapless-relay/client/react";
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
  const view = latest<{ id: number }>(client, "a");
  // @ts-expect-error the map is the view's to change
  view.events.clear();
  await client.publish("a", 1, { expect: view.events.get("a")?.id ?? 0, final: true });
  return client.state;
}

function Orders(): number | undefined {
  const client = useClient();
  // @ts-expect-error there may be no client yet
  useSubscription("a", () => client.refreshToken());
  useLatest<{ id: number }>("a").events.get("a")?.data.id.toFixed();
  return useEvents<{ id: number }>(["a", "b"], { last: 5, keep: 5 }).events[0]?.data.id;
}

export const app = createElement(GaplessProvider, { address: "/", WebSocket }, createElement(Orders));
export const count: number = countTabs("a").count;
export const code: string = new GaplessError("closed", "").code;
