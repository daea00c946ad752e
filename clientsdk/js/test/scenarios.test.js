// Plays the scenarios that the Go client passes too. Their README gives the format.
import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { connect } from "../../../internal/jsclient/client.js";
import { erase, eraseStream, listStreams } from "../../../internal/jsclient/streams.js";
import { settle, simulate, track } from "./simulation.js";

const folder = new URL("../../testdata/scenarios/", import.meta.url);
const files = readdirSync(folder).filter((name) => name.endsWith(".json"));
assert.ok(files.length > 0, "found no scenarios");

const padding = (bytes = 0) => "x".repeat(Math.max(bytes - 2, 0));
const span = (first, last) => Array.from({ length: last - first + 1 }, (_, i) => first + i);
const isVariable = (value) => typeof value === "string" && value.startsWith("$");
const describe = ({ id, ids, through }) => `${id} erased ${through ? `through ${through}` : ids.join(" ")}`;
const describeAccess = ({ id, reset, added, removed }) => `${id} ${reset ? "reset" : "access"} +${added} -${removed}`;
const describeEvent = ({ id, final }) => (final ? `${id} final` : `${id}`);

function codeOf(error) {
  if (!error) return "";
  if (error.name === "AbortError") return "waiting";
  assert.equal(error.name, "GaplessError", error.stack);
  return error.code.endsWith("_failed") ? "other" : error.code;
}

/** A Player has a public method for each kind of step. */
class Player {
  #world;
  #peer = { frames: [] };
  #connecting;
  #subscribing;
  #variables = new Map();
  #receipts = {};
  #checkpoints = [];
  #losses = 0;
  #heard = [];

  constructor(world, { heartbeat_ms, buffer_bytes, keep_trying, token, tokens }) {
    this.#world = world;
    this.#connecting = track(
      connect("relay.invalid", {
        WebSocket: world.relay.WebSocket,
        heartbeatMs: heartbeat_ms,
        bufferBytes: buffer_bytes,
        keepTrying: keep_trying,
        token: tokens ? () => this.#token(tokens.shift()) : token,
      }),
    );
  }

  #token({ name, seconds, age = 0, fail, hang } = { fail: true }) {
    if (hang) return new Promise(() => {});
    if (fail) throw new Error("scripted failure");
    const iat = Math.floor(Date.now() / 1000) - age;
    const claims = JSON.stringify({ sub: "u", jti: name, iat, exp: iat + seconds });
    this.#variables.set(name, `e30.${Buffer.from(claims).toString("base64url")}.c2ln`);
    return this.#variables.get(name);
  }

  #match(got, want = {}) {
    for (const [field, value] of Object.entries(want)) {
      if (isVariable(value) && !this.#variables.has(value)) this.#bind(value, got[field]);
      assert.deepEqual({ [field]: got[field] ?? null }, { [field]: this.#resolve(value) });
    }
  }

  #bind(name, value) {
    assert.ok(value != null, `the field for ${name} is missing`);
    for (const [other, taken] of this.#variables) {
      assert.ok(taken !== value || other[1] !== name[1], `${name} and ${other} are both ${value}`);
    }
    this.#variables.set(name, value);
  }

  #resolve(value) {
    return isVariable(value) ? this.#variables.get(value) : value;
  }

  #attempt() {
    return this.#world.waitFor("a connection", () => this.#world.relay.attempts.shift());
  }

  get #client() {
    return this.#connecting.value;
  }

  async accept({ hello, limits, features }) {
    const accepted = await this.#world.accept(limits, features);
    this.#peer = accepted.peer;
    this.#match(accepted.hello, hello);
  }

  async refuse({ status, retry_after }) {
    (await this.#attempt()).refuse(null, { statusCode: status, headers: { "retry-after": retry_after } });
  }

  async reject(hello) {
    this.#peer = await this.#attempt();
    this.#peer.emit("open");
    await this.expect([hello]);
    this.close(4003);
  }

  async stall(stage) {
    const peer = await this.#attempt();
    if (stage === "welcome") peer.emit("open");
  }

  async expect(frames) {
    for (const want of frames) this.#match(await this.#world.waitFor("a frame", () => this.#peer.frames.shift()), want);
  }

  send(frames) {
    const fill = (frame) => ({
      ...(frame.type === "EVENT" && { ts: 1, stream: "a", data: frame.id }),
      ...Object.fromEntries(Object.entries(frame).map(([field, value]) => [field, this.#resolve(value)])),
    });
    this.#peer.deliver(frames.map(fill));
  }

  events({ sub, from, to, bytes }) {
    this.send(span(from, to).map((id) => ({ type: "EVENT", sub, id, data: padding(bytes) })));
  }

  close(code) {
    this.#peer.emit("close", { code, reason: "scripted" });
  }

  cut() {
    this.close(1006);
  }

  mute() {
    this.#peer.mute = true;
  }

  async quiet(ms) {
    await this.#world.pass(ms);
    assert.deepEqual(this.#peer.frames, []);
    assert.equal(this.#world.relay.attempts.length, 0, "unexpected connection");
  }

  subscribe({ skip_removed: skipRemoved, first_replay: firstReplay, ...start }) {
    const onCheckpoint = (cursor) => this.#checkpoints.push(Number.parseInt(cursor, 10));
    const onEphemeralLoss = () => this.#losses++;
    const hear = (what) => this.#heard.push(`${what} at ${Number.parseInt(this.#subscribing.value.cursor, 10)}`);
    const onErased = (erasure) => hear(describe(erasure));
    const onSkipped = (through) => hear(`skipped through ${Number.parseInt(through, 10)}`);
    const onAccess = (change) => hear(describeAccess(change));
    const callbacks = { onCheckpoint, onEphemeralLoss, onErased, onSkipped, onAccess };
    this.#subscribing = track(this.#client.subscribe("a", { ...start, skipRemoved, firstReplay, ...callbacks }));
  }

  history({ name, skip_removed: skipRemoved, ...bounds }) {
    const onErased = (erasure) => this.#heard.push(describe(erasure));
    const onSkipped = () => this.#heard.push("skipped");
    const read = async () => {
      const events = this.#client.historyEvents("a", { ...bounds, skipRemoved, onErased, onSkipped });
      for await (const event of events) this.#heard.push(describeEvent(event));
    };
    this.#receipts[name] = track(read());
  }

  erase({ name, id }) {
    this.#receipts[name] = track(id === undefined ? eraseStream(this.#client, "a") : erase(this.#client, "a", id));
  }

  streams({ name, ...options }) {
    const hear = ({ streams, more, next }) => {
      for (const s of streams) this.#heard.push(`${s.stream} ${s.events} ${s.bytes} ${s.newest}-${s.newestTs}`);
      if (more) this.#heard.push(`more after ${next}`);
    };
    this.#receipts[name] = track(listStreams(this.#client, "*", options).then(hear));
  }

  publish({ name, data, bytes, ...options }) {
    this.#receipts[name] = track(this.#client.publish("a", bytes ? padding(bytes) : data, options));
  }

  refresh(name) {
    this.#receipts[name] = track(this.#client.refreshToken());
  }

  async result({ name, id = 0, duplicate = false, error = "", newest }) {
    const outcome = this.#receipts[name];
    await this.#world.waitFor("a call to end", () => outcome.done);
    const got = [outcome.value?.id ?? 0, outcome.value?.duplicate ?? false, codeOf(outcome.error)];
    assert.deepEqual([...got, outcome.error?.newest], [id, duplicate, error, newest]);
  }

  async take(ids) {
    const got = [];
    const loop = async () => {
      for await (const { id, data, final } of this.#subscribing.value) {
        assert.ok(data === id || /^x*$/.test(data), `event ${id} holds ${data}`);
        this.#heard.push(describeEvent({ id, final }));
        if (got.push(id) === ids.length) break;
      }
    };
    const outcome = track(loop());
    await this.#world.waitFor("events", () => outcome.done);
    assert.ifError(outcome.error);
    assert.deepEqual(got, ids);
  }

  take_range([first, last]) {
    return this.take(span(first, last));
  }

  drained() {
    return this.ends("waiting");
  }

  async ends(want) {
    const leave = new AbortController();
    const { value: subscription, error } = this.#subscribing;
    const outcome = error ? { error } : track(subscription.events(leave).next());
    await settle();
    leave.abort();
    await settle();
    // In JavaScript, the application's own close ends the loop without an error.
    assert.equal(outcome.value?.done ? "closed" : codeOf(outcome.error), want);
  }

  stop() {
    this.#client.close();
  }

  check(want) {
    const subscription = this.#subscribing?.value;
    const seen = {
      client: this.#client.state,
      cause: codeOf(this.#client.cause),
      subscription: subscription?.state,
      cursor: subscription?.cursor,
      buffered: subscription?.buffered,
      checkpoints: this.#checkpoints,
      losses: this.#losses,
      heard: this.#heard.splice(0),
      first_replay: subscription?.firstReplay,
      sockets: this.#world.relay.sockets,
      heartbeats: this.#peer.heartbeats,
    };
    this.#match(seen, want);
  }
}

for (const file of files) {
  test(`scenario ${file}`, async (t) => {
    const { about, options = {}, steps } = JSON.parse(readFileSync(new URL(file, folder), "utf8"));
    const world = simulate(t);
    const player = new Player(world, options);
    await settle();
    for (const [index, { takes: [least, most] = [0, 0], ...step }] of [...steps, { quiet: 0 }].entries()) {
      const began = world.clock.now;
      try {
        for (const [kind, argument] of Object.entries(step)) await player[kind](argument);
        await settle();
        const took = world.clock.now - began;
        assert.ok(took >= least && took <= most, `it took ${took} ms, want ${least} to ${most}`);
      } catch (error) {
        t.diagnostic(`at step ${index + 1} of: ${about}`);
        throw error;
      }
    }
  });
}
