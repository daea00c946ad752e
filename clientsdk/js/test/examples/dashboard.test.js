import assert from "node:assert/strict";
import { newContext, openPage, test, until } from "../harness/index.js";
import { openReadme, sql } from "./readme.js";

const rowsOf = (page) =>
  page.$$eval("tbody tr", (rows) => rows.map(({ cells }) => [0, 1, 2].map((i) => cells[i].textContent).join("|")));

async function showsTable(page) {
  const table = await sql("SELECT id, item, status FROM orders ORDER BY id");
  await until(`the page to show\n${table}`, async () => (await rowsOf(page)).join("\n") === table);
}

test("the dashboard example", async (t) => {
  const type = openReadme(t, "dashboard");
  await type();
  const [, port] = (await type(/port (\d+) /)).match;
  const context = await newContext(t);
  const open = () => openPage(context, `http://127.0.0.1:${port}`);
  const page = await open();

  await t.test("an open page and a new one both come to show the table", async () => {
    const traffic = await type(/DO/);
    await page.waitForSelector("[data-status=packed]");
    await traffic.stop();
    await until("the last step of the traffic to end", async () => {
      return (await sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'psql'")) === "1";
    });
    await showsTable(page);
    await showsTable(await open());
    assert.equal((await rowsOf(page)).length, 10);
    assert.equal(await page.textContent("#state"), "live");
  });

  await t.test("a deleted row goes, also if its id is changed or used again", async () => {
    await sql("DELETE FROM orders WHERE id <= 5; INSERT INTO orders VALUES (2, '<b>Kettle</b>')");
    await sql("UPDATE orders SET id = 100 WHERE id = 6");
    await showsTable(page);
    await showsTable(await open());
  });

  await t.test("racing updates to one row never take a page back, whenever it opens", async () => {
    const [writers, updates] = [4, 100];
    await sql("INSERT INTO orders VALUES (200, 'Counter', '0')");
    await context.addInitScript(() => {
      globalThis.counts = [];
      new MutationObserver(() => {
        const { cells } = document.querySelector("tbody tr:last-child") ?? {};
        if (cells?.[0].textContent === "200") globalThis.counts.push(Number(cells[2].textContent));
      }).observe(document, { childList: true, subtree: true });
    });
    const early = await open();
    await showsTable(early);
    const count = `DO $$ BEGIN FOR i IN 1..${updates} LOOP
      UPDATE orders SET status = status::int + 1 WHERE id = 200; PERFORM pg_sleep(0.002); COMMIT; END LOOP; END $$`;
    const [late] = await Promise.all([open(), ...Array.from({ length: writers }, () => sql(count))]);
    for (const watcher of [early, late]) {
      await showsTable(watcher);
      const counts = await watcher.evaluate(() => globalThis.counts);
      assert.deepEqual(
        counts,
        counts.toSorted((a, b) => a - b),
      );
      assert.equal(counts.at(-1), writers * updates);
    }
  });

  await t.test("the rule leaves one event for each row, from which a new page loads", async () => {
    const rule = "gapless.retention WHERE pattern = 'order.*'";
    await sql(`SELECT gapless.set_retention(pattern, '1 second', max_events, keep_last) FROM ${rule}`);
    const surplus = "SELECT count(*) - (SELECT count(*) FROM orders) FROM gapless.events WHERE stream LIKE 'order.%'";
    await until("the replaced events to go", async () => (await sql(surplus)) === "0");
    await showsTable(await open());
  });
});
