import { useEffect, useRef } from "react";
import { hasCode } from "./errors.js";
import { type PresenceOptions, presence, type Room } from "./presence-room.js";
import { useKey, useProvided } from "./react-client.js";
import { useCommitted, useKeyedState } from "./react-state.js";

export interface PresenceState<Data = unknown> extends Pick<Room<Data>, "members" | "state" | "cause"> {
  /** The members have been loaded. Until then, there are none. */
  ready: boolean;
}

/** Reads through to a room's map. A new one tells React of a change, where a copy would cost a step for each member. */
function viewOf<Key, Value>(map: ReadonlyMap<Key, Value>): ReadonlyMap<Key, Value> {
  return new Proxy(map, {
    get(target, name) {
      const value: unknown = Reflect.get(target, name);
      return typeof value === "function" && name !== "constructor" ? value.bind(target) : value;
    },
  });
}

const NOBODY: ReadonlyMap<string, never> = new Map<string, never>();

/**
 * Returns a stream's members, and with `data` is one of them while it is mounted. Other data is an update, and is
 * compared as JSON, so it may be written inline. Another stream starts over, and without one it does nothing.
 */
export function usePresence<Data = unknown>(
  stream: string | null | undefined,
  { data, member }: Pick<PresenceOptions<Data>, "data" | "member"> = {},
): PresenceState<Data> {
  const { client, failure, tokenSwap } = useProvided();
  const key = JSON.stringify([useKey(stream), member, data === undefined]);
  const initial: PresenceState<Data> = { members: NOBODY, ready: false, state: "connecting", cause: undefined };
  const [report, setReport] = useKeyedState(key, initial);
  const committed = useCommitted({ stream, data, member, setReport });
  /** Sends the newest data, if the room is open and has other data. */
  const sendData = useRef<(() => void) | undefined>(undefined);

  // biome-ignore lint/correctness/useExhaustiveDependencies: the key stands for the stream and the member
  useEffect(() => {
    const { stream, member, setReport } = committed.current;
    if (!client || stream === null || stream === undefined) return;
    const lifetime = new AbortController();
    const { signal } = lifetime;
    const show = (change: Partial<PresenceState<Data>>) => {
      if (!signal.aborted) setReport((last) => ({ ...last, ...change }));
    };
    const open = async () => {
      // StrictMode has stopped its first effect by the time this goes on, so that one never joins. And the provider's
      // effect, which runs after this one, has begun to swap in a token that came with the stream.
      await Promise.resolve();
      await tokenSwap.current;
      if (signal.aborted) return;
      let sent = JSON.stringify(committed.current.data);
      const room = await presence(client, stream, { data: committed.current.data, member, signal });
      if (signal.aborted) return;
      room.onChange((names) =>
        show({ state: room.state, cause: room.cause, ...(names.size > 0 && { members: viewOf(room.members) }) }),
      );
      show({ members: viewOf(room.members), ready: true, state: room.state, cause: room.cause });
      sendData.current = () => {
        const { data } = committed.current;
        if (data === undefined || JSON.stringify(data) === sent) return;
        sent = JSON.stringify(data);
        room.update(data).then(
          () => show({ cause: room.cause }),
          (cause: Error) => room.state === "closed" || show({ cause }),
        );
      };
      sendData.current();
    };
    open().catch((cause: Error) => show({ state: "closed", cause: hasCode(cause, "closed") ? undefined : cause }));
    return () => {
      lifetime.abort();
      sendData.current = undefined;
      setReport((last) => ({ ...last, state: "connecting", cause: undefined }));
    };
  }, [client, tokenSwap, key, committed]);

  useEffect(() => sendData.current?.());

  const rests = failure || stream === null || stream === undefined;
  return rests ? { ...report, state: "closed", cause: failure } : report;
}
