import { Activity } from "./activity.js";
import { byId } from "./dom.js";
import { Follower } from "./follower.js";
import { Log } from "./log.js";
import { setUpPublishing, setUpTraffic } from "./publish.js";
import { RequestClient } from "./request-client.js";
import { setUpStallDemo } from "./stall-demo.js";
import { renderStatus } from "./status.js";
import { TabsHint } from "./tabs-hint.js";

/** Drawing on a clock, and not for each event, keeps its cost the same at any rate. */
const RENDER_MS = 150;

const patternsField = byId<HTMLInputElement>("patterns");
const requests = new RequestClient();
const log = new Log();
const hint = new TabsHint();
const activity = new Activity();
let current: Follower | undefined;

function typedPatterns(): string[] {
  const patterns = new Set(patternsField.value.split(/[\s,]+/).filter(Boolean));
  return patterns.size > 0 ? [...patterns] : ["*"];
}

const typedToken = () => byId<HTMLInputElement>("token").value.replace(/^\s*Bearer\s|[\s"']/gi, "");

const matches = (pattern: string, stream: string) =>
  pattern.endsWith("*") ? stream.startsWith(pattern.slice(0, -1)) : pattern === stream;

async function follow(patterns: string[]): Promise<Follower> {
  const follower = new Follower(patterns, typedToken());
  current?.end(new Error("The page began to follow afresh."));
  current = follower;
  follower.onErased = (erasure) => log.erase(erasure);
  patternsField.value = patterns.join(", ");
  history.replaceState(null, "", `?${new URLSearchParams({ follow: `${patterns}` })}`);
  requests.useToken(follower.token);
  hint.watch(patterns);
  log.clear();
  render();
  await follower.open(
    (head) =>
      log.start(head, async (before, limit) =>
        (await requests.client()).history(patterns, { before, limit, reverse: true }),
      ),
    (event) => log.add(event),
  );
  return follower;
}

function render(): void {
  if (current) renderStatus(current);
  activity.render(current?.reader);
  log.render();
}

byId("follow").onsubmit = (event) => {
  event.preventDefault();
  void follow(typedPatterns());
};
setUpPublishing(requests);
setUpTraffic(requests);
setUpStallDemo(requests, (stream) => {
  const patterns = typedPatterns();
  return follow(patterns.some((pattern) => matches(pattern, stream)) ? patterns : [...patterns, stream]);
});
setInterval(render, RENDER_MS);

patternsField.value = new URLSearchParams(location.search).get("follow") ?? "";
void follow(typedPatterns());
