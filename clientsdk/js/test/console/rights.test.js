import assert from "node:assert/strict";
import {
  consoleContext,
  enter,
  openConsole,
  pasted,
  publishFrom,
  shownIds,
  shows,
  store,
  textsOf,
} from "../browser/console.js";
import { dev, gapless, openPage, startRelay, test, tokenFor, uniqueStream, until } from "../harness/index.js";

async function signIn(t, token, route, ...flags) {
  const relay = await startRelay(t, { auth: true, flags: ["--console", ...flags] });
  const page = await openConsole(await consoleContext(t, relay.url), route, /closed/);
  await enter(page, "#token", token);
  await shows(page, "#state", /live/);
  return page;
}

test("Publish uses the token in the field, and a double click stores one event", async (t) => {
  const stream = uniqueStream();
  const page = await signIn(t, await tokenFor("ada"), stream);
  await publishFrom(page, stream, "1");
  await shows(page, "#rows", /ada 1/);
  await page.fill("#data", "2");
  await page.fill("#token", await tokenFor("<b>bob</b>"));
  // The first click is answered before the second, as on a quick relay.
  await page.click("#send");
  await shows(page, "#receipt", /Stored/);
  await page.dispatchEvent("#send", "click", { detail: 2 });
  await publishFrom(page, stream, "3");
  await shows(page, "#rows", /bob<\/b> 3/);
  assert.deepEqual(await textsOf(page, "#rows .data"), ["<b>bob</b> 3", "<b>bob</b> 2", "ada 1"]);
});

test("with a narrow token only the demo fails, and refusals say what the token allows", async (t) => {
  const stream = uniqueStream();
  const { id } = await store(stream, '"mine"');
  const page = await signIn(t, await tokenFor("ada", `--subscribe=${stream}`, "--publish=inbox.*"), stream);
  const allows = `It allows reading ${stream}; publishing to inbox\\.\\*\\.$`;
  await shows(page, "#rows", /mine/);
  await page.click("#stall");
  await shows(page, "#verdict", new RegExp(`^The demo failed. The token does not allow .*"demo.stall"\\. ${allows}`));
  assert.deepEqual([await shownIds(page), await page.inputValue("#patterns")], [[id], stream]);
  assert.equal(await page.textContent("#state"), "live");

  await publishFrom(page, stream, "1");
  await shows(page, "#receipt", new RegExp(allows));
  await page.fill("#patterns", "other.*");
  await page.press("#token", "Enter");
  await shows(page, "#access", new RegExp(`^The token does not allow reading other\\.\\*\\. ${allows}`));
  await enter(page, "#token", (await tokenFor("ada")).replace(/[^.]+$/, "A".repeat(43)));
  await shows(page, "#problem:visible", /signature.*Paste another into Token/);
  assert.doesNotMatch(await page.textContent("#problem"), /HELLO|--/);
});

test("the console follows stored grants as they come and go", async (t) => {
  const [prefix, subject] = [uniqueStream(), uniqueStream()];
  const change = (verb) =>
    gapless(verb, subject, `${prefix}.a`, "--rights=subscribe", "--database-url", dev.databaseURL);
  await store(`${prefix}.a`, '"for members"');
  await store(`${prefix}.b`, '"for others"');
  const page = await signIn(t, await tokenFor(subject, "--publish=inbox"), {}, "--stored-grants");
  await shows(page, "#access", /does not allow reading/);
  await change("allow");
  await shows(page, "#access", new RegExp(`may read: ${prefix}\\.a\\.$`));
  await shows(page, "#rows", /for members/);
  await page.click("#tab-streams");
  await until("the stream", async () => {
    await page.click("#find-streams button");
    await shows(page, "#streams-note", /^(?!Loading)/);
    return (await textsOf(page, "#stream-rows a")).length > 0;
  });
  assert.deepEqual(await textsOf(page, "#stream-rows a"), [`${prefix}.a`]);
  await page.click("#tab-events");
  await change("disallow");
  await shows(page, "#access", /does not allow reading/);
  assert.deepEqual(await shownIds(page), []);
});

test("a shared link holds no token, and opens its event for whoever has one", async (t) => {
  const [stream, token] = [`${uniqueStream()}.a&b=#c+é`, await tokenFor("ada")];
  const { id } = await store(stream, '"look at this"');
  const page = await signIn(t, token, { follow: stream, access_token: token });
  await page.click("#rows .row");
  await page.click("#copy-link");
  await shows(page, "#event-note", /Copied/);
  const link = await pasted(page);
  assert.deepEqual(Object.fromEntries(new URL(link).searchParams), { follow: stream, event: `${id}` });
  assert.ok(!page.url().includes(token));

  const colleague = await openPage(page.context(), link);
  await enter(colleague, "#token", await tokenFor("bob", `--subscribe=${stream}`));
  await shows(colleague, "#event-data:visible", /^"look at this"$/);
});
