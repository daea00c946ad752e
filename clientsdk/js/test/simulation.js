// A relay that the test plays, on simulated time.
import assert from "node:assert/strict";
import { setImmediate as settle } from "node:timers/promises";
import FakeTimers from "@sinonjs/fake-timers";
import { connect } from "../../../internal/jsclient/client.js";

export { settle };

const PATIENCE_MS = 3_600_000;

export function simulate(t) {
  const toFake = ["setTimeout", "clearTimeout", "setInterval", "clearInterval", "Date", "performance"];
  // Given a global object of its own, the clock leaves node:timers, and so the test runner, alone.
  const target = Object.fromEntries(toFake.map((name) => [name, globalThis[name]]));
  const real = { ...target };
  const clock = FakeTimers.withGlobal(target).install({ now: 1_800_000_000_000, toFake });
  for (const name of toFake) globalThis[name] = target[name];
  t.after(() => Object.assign(globalThis, real));

  const relay = { attempts: [], sockets: 0 };
  relay.WebSocket = class extends EventTarget {
    frames = [];
    heartbeats = 0;
    mute = false;
    #closed = false;

    constructor(url) {
      super();
      this.url = url;
      relay.attempts.push(this);
      relay.sockets++;
    }

    on(_type, listener) {
      this.refuse = listener;
    }

    send(text) {
      for (const frame of [JSON.parse(text)].flat()) {
        if (frame.type !== "HEARTBEAT") this.frames.push(frame);
        else if (++this.heartbeats && !this.mute) queueMicrotask(() => this.deliver([frame]));
      }
    }

    close() {
      if (!this.#closed) relay.sockets--;
      this.#closed = true;
    }

    emit(type, fields) {
      this.dispatchEvent(Object.assign(new Event(type), fields));
    }

    deliver(frames) {
      this.emit("message", { data: JSON.stringify(frames) });
    }
  };

  /** Lets time pass, timer by timer, until `get` gives something. */
  async function waitFor(what, get) {
    for (const deadline = clock.now + PATIENCE_MS; ; clock.next()) {
      await settle();
      const value = get();
      if (value) return value;
      assert.ok(clock.countTimers() > 0 && clock.now < deadline, `waited in vain for ${what}`);
    }
  }

  /** Takes the next connection, and returns it with its HELLO. */
  async function accept(limits, features = []) {
    const peer = await waitFor("a connection", () => relay.attempts.shift());
    peer.emit("open");
    const hello = await waitFor("HELLO", () => peer.frames.shift());
    peer.deliver([{ type: "WELCOME", conn: "c", features: ["sync", ...features], limits }]);
    return { peer, hello };
  }

  async function pass(ms) {
    let passed = false;
    clock.setTimeout(() => {
      passed = true;
    }, ms);
    await waitFor("the time", () => passed);
    clock.tick(0); // other timers of the same instant
    await settle();
  }

  return { clock, relay, waitFor, accept, pass };
}

/** Returns a simulation with a `client` that is connected to its `peer`. */
export async function connected(t, options, address = "relay.invalid") {
  const world = simulate(t);
  const connecting = connect(address, { WebSocket: world.relay.WebSocket, ...options });
  const [{ peer }, client] = await Promise.all([world.accept(), connecting]);
  return { ...world, peer, client };
}

/** Runs a call in the background. Its outcome appears in the result. */
export function track(promise) {
  const outcome = { done: false };
  promise.then(
    (value) => Object.assign(outcome, { done: true, value }),
    (error) => Object.assign(outcome, { done: true, error }),
  );
  return outcome;
}
