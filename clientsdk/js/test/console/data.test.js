import assert from "node:assert/strict";
import { consoleContext, openConsole, pasted, shows, store } from "../browser/console.js";
import { dev, test, uniqueStream } from "../harness/index.js";

test("the console shows all of an event token for token, and copies it as stored", async (t) => {
  const stream = `${uniqueStream()}"data":`;
  const long = `"${"x".repeat(6000)}\\\\"`;
  const data = String.raw`{"9":1234567890123456789,"1":[1.0,-0,1E400,{},[]],"data":{"data":"\u00e9\/é\"data\":}"},"1":${long}}`;
  const page = await openConsole(await consoleContext(t, dev.url), stream);
  await store(stream, data);
  await shows(page, "#rows", /"9":1234567890123456789,"1":\[1\.0,-0,1E400/);
  await page.click("#rows .row");
  await shows(page, "#event-data", /x/);
  const indented = String.raw`{
  "9": 1234567890123456789,
  "1": [
    1.0,
    -0,
    1E400,
    {},
    []
  ],
  "data": {
    "data": "\u00e9\/é\"data\":}"
  },
  "1": ${long}
}`;
  assert.equal(await page.textContent("#event-data"), indented);
  await page.click("#copy-data");
  await shows(page, "#event-note", /Copied/);
  assert.equal(await pasted(page), data);
});
