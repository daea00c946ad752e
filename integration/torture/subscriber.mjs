// Follows the log with the JavaScript client, and reports what it gets, one JSON line each.
import { createHmac } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "./client.mjs";

const { subscribers, addresses, secret, after, seed, heartbeatMs, bufferBytes, loadMs } = JSON.parse(process.argv[2]);

let state = seed;
function between(least, most) {
  state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
  return least + (state / 2 ** 32) * (most - least);
}

function sign({ Name, Patterns, Slow }) {
  const iat = Math.floor(Date.now() / 1000);
  const claims = { sub: Name, iat, exp: iat + (Slow ? 5 : 3600), gapless: { subscribe: Patterns } };
  const text = [{ alg: "HS256" }, claims].map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"));
  return [...text, createHmac("sha256", secret).update(text.join(".")).digest("base64url")].join(".");
}

/** Makes one subscription, and returns how the next one starts. After an expiry that skips what was removed. */
async function follow(client, subscriber, { cursor, skips }, report) {
  let nextNap = 0;
  report({ kind: "watch", cursor, skips });
  try {
    const subscription = await client.subscribe(subscriber.Patterns, {
      after: cursor,
      from: "earliest",
      skipRemoved: skips,
      onErased: (erasure) => report({ kind: "erased", erasure }),
      onSkipped: (through) => report({ kind: "skipped", cursor: through }),
      onCheckpoint(reached) {
        cursor = reached;
        report({ kind: "position", cursor });
      },
      onEphemeralLoss: () => report({ kind: "interrupted" }),
    });
    for await (const event of subscription) {
      report({ kind: "event", event });
      if (subscriber.Slow && performance.now() > nextNap && performance.now() < loadMs) {
        await sleep(between(200, 2500));
        nextNap = performance.now() + between(1000, 4000);
      }
    }
    report({ kind: "closed", code: "ended with no reason" });
  } catch (error) {
    report({ kind: "closed", code: error.code ?? String(error) });
    if (error.code === "cursor_expired") return skips ? { cursor: null } : { cursor, skips: true };
  }
  return { cursor };
}

async function run(subscriber, who) {
  const report = (fields) => process.stdout.write(`${JSON.stringify({ who, ...fields })}\n`);
  for (let start = { cursor: after }; ; await sleep(100)) {
    const client = await connect(addresses, { token: () => sign(subscriber), heartbeatMs, bufferBytes }).catch(
      () => {},
    );
    if (!client) continue;
    let reported = 0;
    client.onState(() => {
      for (; reported < client.stats.reconnects; reported++) report({ kind: "reconnect" });
    });
    start = await follow(client, subscriber, start, report);
    client.close();
  }
}

await Promise.all(subscribers.map(run));
