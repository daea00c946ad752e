import assert from "node:assert/strict";
import { join } from "node:path";
import { dev, newContext, openPage, root, run, scratch, test, until } from "../harness/index.js";
import { start } from "../harness/processes.js";
import { sql } from "./readme.js";

/** Builds the chat, and runs it on an empty database. After `stop`, `start` uses the same port. */
async function startChat(t) {
  const program = join(scratch, "chat");
  await Promise.all([
    run("go", ["build", "-o", program], { cwd: join(root, "examples/chat") }),
    sql("CREATE DATABASE chat"),
  ]);
  const database = Object.assign(new URL(dev.databaseURL), { pathname: "/chat" }).href;
  let address = "127.0.0.1:0";
  const chat = {
    sql: (text) => run("psql", [database, "-XAtqc", text]),
    async start() {
      const command = [`DATABASE_URL=${database}`, `LISTEN=${address}`, program];
      const { match, stop } = await start("env", command, /Open http:\/\/(\S+) /);
      address = match[1];
      Object.assign(chat, { url: `http://${address}`, stop });
    },
  };
  await chat.start();
  t.after(() => chat.stop("SIGKILL"));
  return chat;
}

async function enter(page, form, text) {
  await page.fill(`${form} input`, text);
  await page.press(`${form} input`, "Enter");
}

const textsOf = (page, selector) => page.locator(selector).allTextContents();
const shows = (page, selector, ...texts) =>
  until(`${selector} to be [${texts}]`, async () => `${await textsOf(page, selector)}` === `${texts}`);

test("the chat example", async (t) => {
  const chat = await startChat(t);
  const failures = [];
  async function signIn(name) {
    const page = await openPage(await newContext(t), chat.url);
    page.on("response", (r) => r.url().includes("/api/") && r.status() >= 500 && failures.push(r.url()));
    page.on("dialog", (dialog) => dialog.accept());
    await enter(page, "#sign-in", name);
    await page.waitForSelector("#chat");
    return page;
  }
  const [ann, bob] = await Promise.all([signIn("ann"), signIn("<b>Böb</b>")]);
  const bothShow = (...what) => Promise.all([ann, bob].map((page) => shows(page, ...what)));
  const statusOf = async (page, method, path, headers) =>
    (await page.request.fetch(`${chat.url}/api/${path}`, { method, headers })).status();
  async function addBob() {
    await enter(ann, "#add-member", "<b>Böb</b>");
    await bob.click("#rooms a");
    await until("both to be online", async () => (await textsOf(ann, ".online")).length === 2);
  }

  await t.test("a new room is listed for its maker alone, until another is added", async () => {
    await enter(ann, "#new-room", "<i>Plans</i>");
    await shows(ann, "#rooms b", "<i>Plans</i>");
    await shows(ann, ".online span", "ann");
    const id = new URL(ann.url()).hash.slice(1);
    assert.equal(await statusOf(bob, "POST", `rooms/${id}/members?name=${encodeURIComponent("<b>Böb</b>")}`), 400);
    assert.equal(await statusOf(bob, "DELETE", `rooms/${id}/members?name=ann`), 400);
    assert.equal((await bob.request.get(`${chat.url}/live/v1/presence?stream=chat.${id}`)).status(), 403);
    assert.deepEqual(await textsOf(bob, "#rooms a"), []);
    await enter(ann, "#add-member", "nobody");
    await ann.waitForSelector("#problem:has-text('has signed in once')");
    await addBob();
  });

  await t.test("bad names, strangers and other sites' forms are refused", async () => {
    for (const name of ["", "%20", "a%00b", "%ff", "x".repeat(41)]) {
      for (const path of ["session", "rooms"]) assert.equal(await statusOf(ann, "POST", `${path}?name=${name}`), 400);
    }
    assert.equal((await fetch(`${chat.url}/api/rooms?name=x`, { method: "POST" })).status, 401);
    for (const path of ["session", "rooms"]) {
      assert.equal(await statusOf(ann, "POST", `${path}?name=x`, { "Sec-Fetch-Site": "cross-site" }), 403);
    }
  });

  await t.test("typing shows, and then the message, as text", async () => {
    await until("the typing indicator", async () => {
      await bob.fill("#send input", "<img src=x>");
      return (await ann.textContent("#typing")) === "<b>Böb</b> is typing…";
    });
    await bob.press("#send input", "Enter");
    await bothShow("#scroller p", "<img src=x>");
    await bothShow("#rooms span", "<b>Böb</b>: <img src=x>");
    await bothShow("#typing", "");
  });

  await t.test("a draft does not follow its writer into another room", async () => {
    await bob.fill("#send input", "for this room only");
    await enter(bob, "#new-room", "Other");
    await shows(bob, "h2", "Other");
    assert.equal(await bob.inputValue("#send input"), "");
    await bob.click("[aria-label='Leave the room']");
    await shows(bob, "#rooms b", "<i>Plans</i>");
    await bob.click("#rooms a");
    await until("both to be online", async () => (await textsOf(bob, ".online")).length === 2);
  });

  await t.test("a message waits through a restart and arrives once, and nobody leaves", async () => {
    const newestChange = () => chat.sql("SELECT max(id) FROM gapless.events WHERE stream LIKE '$presence.%'");
    const before = await newestChange();
    await chat.stop();
    await ann.waitForSelector("#offline");
    await enter(ann, "#send", "still there?");
    await shows(ann, "#pending p", "still there?");
    await chat.start();
    await bothShow("#messages p", "<img src=x>", "still there?");
    await shows(ann, "#pending p");
    const connected = "SELECT count(*) FROM gapless.sessions WHERE leaves_at IS NULL";
    await until("both to have joined again", async () => (await chat.sql(connected)) === "2");
    assert.equal(await newestChange(), before);
  });

  await t.test("only its sender can delete a message", async () => {
    const id = await chat.sql("SELECT id FROM gapless.events WHERE sender = 'ann' AND stream LIKE 'chat.%'");
    assert.equal(await statusOf(bob, "DELETE", `messages/${id}`), 400);
    await ann.click("#messages button");
    await bothShow("#messages p", "<img src=x>");
    await bothShow("#rooms span", "<b>Böb</b>: <img src=x>");
  });

  await t.test("a reader of older messages stays, and one at the bottom follows", async () => {
    await chat.sql(`SELECT gapless.publish('chat.' || id, json_build_object('text', 'n' || n), sender => 'ann')
      FROM chat.rooms, generate_series(1, 60) n`);
    await ann.waitForSelector("#messages p:text-is('n60')");
    await bob.reload();
    await bob.click("#earlier");
    await bob.waitForSelector("#messages p:text-is('<img src=x>')");
    assert.equal((await textsOf(bob, "#messages p")).length, 61);
    await bob.$eval("#scroller", (scroller) => scroller.scrollTo(0, 100));
    await enter(ann, "#send", "newest");
    await bothShow("#messages article:last-child p", "newest");
    assert.equal(await bob.$eval("#scroller", ({ scrollTop }) => scrollTop), 100);
    assert.ok(await ann.$eval("#scroller", (s) => s.scrollHeight - s.scrollTop - s.clientHeight < 2));
  });

  await t.test("a removed member loses the room, and is no longer online in it", async () => {
    await ann.click("#members [aria-label^=Remove]");
    await shows(bob, "#rooms a");
    await bob.waitForSelector("main", { state: "hidden" });
    await shows(ann, "#members span", "ann");
    await until("the leave", async () => (await chat.sql("SELECT member FROM gapless.presence")) === "ann");
    await addBob();
  });

  await t.test("deleting an account signs out all its pages, and leaves no event that names it", async () => {
    const otherDevice = await signIn("<b>Böb</b>");
    await bob.click("#delete-account");
    await Promise.all([bob, otherDevice].map((page) => page.waitForSelector("#sign-in")));
    await shows(ann, "#members span", "ann");
    await shows(ann, "#messages b:not(:text-is('ann'))");
    const traces = "SELECT count(*) FROM gapless.events WHERE concat(sender, data) LIKE '%Böb%'";
    await until("the erasure", async () => (await chat.sql(traces)) === "0");
  });

  await t.test("a room is erased with its last member, who can then sign out", async () => {
    await ann.click("[aria-label='Leave the room']");
    await shows(ann, "#rooms a");
    const kept = "SELECT count(*) FROM gapless.events WHERE stream ~ '^(chat|info)'";
    await until("the erasure", async () => (await chat.sql(kept)) === "0");
    await ann.click("#sign-out");
    await ann.waitForSelector("#sign-in");
  });
  assert.deepEqual(failures, []);
});
