import { byId, onSubmit, report, setText, sleep } from "./dom.js";
import { explain, explainWithRights, hasCode } from "./explain.js";
import { type Draft, publish, publishAll, typedToken } from "./relay.js";

/** Sample traffic stops by itself, after about a minute, so that a forgotten tab cannot fill the database. */
const SAMPLE_TICKS = 600;
const TICK_MS = 100;

function typedDraft(): Draft {
  const data = byId<HTMLTextAreaElement>("data").value;
  try {
    JSON.parse(data); // only to check it
  } catch (error) {
    throw new Error(`the data is not JSON; put plain text in double quotes. ${explain(error)}`);
  }
  const stream = byId<HTMLInputElement>("stream").value.trim();
  return { stream, data, ephemeral: byId<HTMLInputElement>("ephemeral").checked };
}

export function setUpPublishing(): void {
  /** The publish whose outcome is not known yet. Sent again, it has the same key, and so is stored once. */
  let unsettled: { content: string; key: string } | undefined;
  // The first click's publish is often answered before the second click.
  byId("send").onclick = (click) => click.detail < 2;
  onSubmit("publish", async () => {
    report("receipt", "Sending…");
    let attempt = unsettled;
    try {
      const draft = typedDraft();
      const content = JSON.stringify([draft, typedToken()]);
      if (attempt?.content !== content)
        attempt = { content, key: `console-${crypto.getRandomValues(new BigUint64Array(1))}` };
      unsettled = attempt;
      const { id } = await publish(draft.ephemeral ? draft : { ...draft, key: attempt.key });
      if (unsettled === attempt) unsettled = undefined;
      report("receipt", id < 0 ? "Sent, not stored" : `Stored as event ${id}`, "passed");
    } catch (error) {
      const unsure = hasCode(error, "connection_failed", "proxy_failed", "unavailable");
      const durable = !byId<HTMLInputElement>("ephemeral").checked;
      const doubt = unsure && durable ? " It may be stored or not; publishing it again stores it once." : "";
      report("receipt", (await explainWithRights(error)) + doubt, "failed");
    }
  });
}

const upTo = (most: number) => Math.ceil(Math.random() * most);
const sample = (stream: string, data: object): Draft => ({ stream, data: JSON.stringify(data) });

function publishSamples(count: number): Promise<unknown> {
  const user = () => `user-${upTo(40)}`;
  const durable = Array.from({ length: count }, () =>
    upTo(5) <= 2
      ? sample("demo.sensors", { sensor: `hall-${upTo(9)}`, celsius: (180 + upTo(60)) / 10 })
      : sample("demo.orders", { user: user(), items: upTo(5), cents: 500 + upTo(9000) }),
  );
  const typing = upTo(2) === 1 && publish({ ...sample("demo.typing", { user: user() }), ephemeral: true });
  return Promise.all([publishAll(durable), typing]);
}

export function setUpTraffic(): void {
  const button = byId("traffic");
  let current: object | undefined;
  const become = (run: object | undefined) => {
    current = run;
    setText(button, run ? "Stop sample traffic" : "Start sample traffic");
  };
  button.onclick = async () => {
    const run = {};
    become(current ? undefined : run);
    try {
      for (let tick = 0; tick < SAMPLE_TICKS && current === run; tick++) {
        await Promise.all([sleep(TICK_MS), publishSamples(upTo(6 + 4 * Math.sin(tick / 25)))]);
      }
    } catch (error) {
      report("receipt", await explainWithRights(error), "failed");
    }
    if (current === run) become(undefined);
  };
}
