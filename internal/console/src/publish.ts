import type { Receipt } from "served:client.js";
import { byId, explain, setText, sleep } from "./dom.js";
import type { RequestClient } from "./request-client.js";

const TIMEOUT_MS = 15_000;
/** Sample traffic stops by itself, after about a minute, so that a forgotten tab cannot fill the database. */
const SAMPLE_TICKS = 600;
const TICK_MS = 100;

function report(text: string, outcome = ""): void {
  setText(byId("receipt"), text);
  byId("receipt").dataset.outcome = outcome;
}

function reportFailure(error: unknown): void {
  const late = error instanceof DOMException && error.name === "TimeoutError";
  report(late ? "No answer from the relay. The event may or may not be stored." : explain(error), "failed");
}

/** Keeps each number as it was typed, where the browser can: a double would round a long one. */
function parseData(text: string): unknown {
  const { rawJSON } = JSON as { rawJSON?: (text: string) => unknown };
  const exact = (_: string, value: unknown, context?: { source: string }) =>
    typeof value === "number" && rawJSON && context ? rawJSON(context.source) : value;
  try {
    return JSON.parse(text, exact);
  } catch (error) {
    throw new Error(`The data is not JSON; put plain text in double quotes. ${explain(error)}`);
  }
}

async function publish(requests: RequestClient, stream: string, data: unknown, ephemeral = false): Promise<Receipt> {
  return (await requests.client()).publish(stream, data, { ephemeral, signal: AbortSignal.timeout(TIMEOUT_MS) });
}

export function setUpPublishing(requests: RequestClient): void {
  byId("publish").onsubmit = async (event) => {
    event.preventDefault();
    report("Sending…");
    try {
      const stream = byId<HTMLInputElement>("stream").value.trim();
      const data = parseData(byId<HTMLTextAreaElement>("data").value);
      const { id } = await publish(requests, stream, data, byId<HTMLInputElement>("ephemeral").checked);
      report(id < 0 ? "Sent, not stored" : `Stored as event ${id}`, "passed");
    } catch (error) {
      reportFailure(error);
    }
  };
}

const upTo = (most: number) => Math.ceil(Math.random() * most);

function publishSample(requests: RequestClient): Promise<Receipt> {
  const user = `user-${upTo(40)}`;
  switch (upTo(6)) {
    case 1:
      return publish(requests, "demo.typing", { user }, true);
    case 2:
    case 3:
      return publish(requests, "demo.sensors", { sensor: `hall-${upTo(9)}`, celsius: (180 + upTo(60)) / 10 });
    default:
      return publish(requests, "demo.orders", { user, items: upTo(5), cents: 500 + upTo(9000) });
  }
}

export function setUpTraffic(requests: RequestClient): void {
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
        const burst = upTo(7 + 4 * Math.sin(tick / 25));
        await Promise.all([sleep(TICK_MS), ...Array.from({ length: burst }, () => publishSample(requests))]);
      }
    } catch (error) {
      reportFailure(error);
    }
    if (current === run) become(undefined);
  };
}
