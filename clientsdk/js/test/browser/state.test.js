import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";
import { latest } from "../../../../internal/jsclient/latest.js";
import { erase, eraseStream } from "../../../../internal/jsclient/streams.js";
import {
  dev,
  newContext,
  nodeClient,
  openPage,
  startSite,
  test,
  together,
  uniqueStream,
  until,
} from "../harness/index.js";

together("state", () => {
  test("a tab on the shared socket uses every option, and a view from the relay's module", async (t) => {
    const [context, stream] = [await newContext(t), uniqueStream()];
    const site = await startSite(t, { "/worker.js": `import "${dev.url}/v1/worker.js";` });
    const page = await openPage(context, site.url);
    const tryAll = async ([url, stream]) => {
      const load = (name) => import(`${url}/v1/${name}.js`);
      const [{ connect }, { sharedSocket }, { latest }] = await Promise.all(["client", "shared", "latest"].map(load));
      const client = await connect(url, { WebSocket: sharedSocket("/worker.js") });
      const refusal = (options) =>
        client.publish(stream, "refused", options).catch(({ code, newest }) => [code, newest]);
      const first = await client.publish(stream, "first", { expect: 0 });
      const conflict = await refusal({ expect: 0 });
      const last = await client.publish(stream, "last", { expect: first.id, final: true });
      const firstFrom = async (options) => {
        for await (const { data, final } of await client.subscribe(stream, options)) return [data, final];
      };
      const view = latest(client, stream);
      await new Promise((resolve) => view.onChange(() => view.ready && resolve()));
      return {
        conflict: [conflict[0], conflict[1] === first.id],
        ended: await refusal(),
        latest: await firstFrom({ latest: true }),
        sinceDate: await firstFrom({ since: new Date(Math.floor(first.ts / 1000)) }),
        sinceTs: (await client.history(stream, { since: last.ts })).events.map(({ data }) => data),
        view: view.events.get(stream).data,
      };
    };
    assert.deepEqual(await page.evaluate(tryAll, [dev.url, stream]), {
      conflict: ["conflict", true],
      ended: ["stream_ended", undefined],
      latest: ["last", true],
      sinceDate: ["first", undefined],
      sinceTs: ["last"],
      view: "last",
    });
  });

  test("views that open among publishes and erases all end with what is newest", async (t) => {
    const prefix = uniqueStream();
    // With so small a buffer, its views fall back to replays all the time.
    const [writer, reader] = await Promise.all([nodeClient(t), nodeClient(t, dev.url, { bufferBytes: 600 })]);
    const kept = new Map();
    const views = [];
    async function change(stream, step) {
      const ids = kept.get(stream) ?? [];
      kept.set(stream, ids);
      if (step % 11 === 10) await eraseStream(writer, stream).then(() => ids.splice(0));
      else if (step % 3 === 2 && ids.length > 0) await erase(writer, stream, ids.pop());
      else ids.push((await writer.publish(stream, step)).id);
    }
    for (let round = 0; round < 12; round++) {
      if (round % 2) views.push(latest(round % 4 === 1 ? reader : writer, `${prefix}.*`));
      await Promise.all(Array.from({ length: 12 }, (_, i) => change(`${prefix}.${i}`, round + i)));
    }
    views.push(latest(reader, `${prefix}.*`));
    const want = new Map([...kept].filter(([, ids]) => ids.length > 0).map(([stream, ids]) => [stream, ids.at(-1)]));
    const idsIn = (view) => new Map([...view.events].map(([stream, { id }]) => [stream, id]));
    const isRight = (view) => view.state === "live" && isDeepStrictEqual(idsIn(view), want);
    await until("the views to agree with the log", () => views.every(isRight));
  });
});
