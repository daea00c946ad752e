// The open room's messages. They are durable events, so nobody misses one.
import { isErasedBy } from "/live/v1/client.js";
import { $, api, avatar, element, onSubmit, showProblem } from "./helpers.js";

const PAGE = 50;
/** The lines of messages that the relay has yet to confirm, in any room, each with its stream. */
const unconfirmed = new Map();

function line(from, me, note, text, ...buttons) {
  const head = element("header", {}, element("b", {}, from), element("small", { className: "quiet" }, note));
  head.append(...buttons);
  return element("article", { className: from === me ? "mine" : "" }, avatar(from), head, element("p", {}, text));
}

/** The relay vouches for `from`. The data is whatever a member's browser sent. */
function lineOf({ id, ts, from = "", data }, me) {
  const sent = new Date(ts / 1000);
  const isToday = sent.toDateString() === new Date().toDateString();
  const time = sent.toLocaleString([], { dateStyle: isToday ? undefined : "medium", timeStyle: "short" });
  const onclick = () => api("DELETE", `messages/${id}`).catch(showProblem);
  const buttons = from === me ? [element("button", { className: "link", onclick }, "Delete")] : [];
  const text = typeof data?.text === "string" ? data.text : "";
  return Object.assign(line(from, me, time, text, ...buttons), { eventId: id });
}

export async function openMessages(client, me, stream, signal, setTyping) {
  const [scroller, messages, pending, earlier] = ["#scroller", "#messages", "#pending", "#earlier"].map($);
  messages.replaceChildren();
  pending.replaceChildren(...[...unconfirmed.keys()].filter((line) => unconfirmed.get(line) === stream));
  earlier.hidden = true;
  $("#send").reset(); // a draft was meant for the room before

  // The client keeps a publish through an outage, and it is stored once. The sendId pairs it with its event.
  onSubmit($("#send"), ({ text }) => {
    const sendId = Math.random();
    const waiting = Object.assign(line(me, me, "Sending…", text), { sendId });
    unconfirmed.set(waiting, stream);
    pending.append(waiting);
    scroller.scrollTop = scroller.scrollHeight;
    client.publish(stream, { text, sendId }).then(
      () => unconfirmed.delete(waiting),
      (error) => {
        waiting.querySelector("small").textContent = "Not sent";
        showProblem(error);
      },
    );
  });

  let oldest;
  earlier.onclick = async () => {
    earlier.disabled = true;
    try {
      const page = await client.history(stream, { before: oldest, reverse: true, limit: PAGE, signal });
      const fromBottom = scroller.scrollHeight - scroller.scrollTop;
      for (const event of page.events) messages.prepend(lineOf(event, me));
      oldest = page.next;
      earlier.hidden = !page.more;
      scroller.scrollTop = scroller.scrollHeight - fromBottom;
    } catch (error) {
      showProblem(error);
    }
    earlier.disabled = false;
  };

  const onErased = (erasure) => {
    for (const line of [...messages.children]) if (isErasedBy({ id: line.eventId, stream }, erasure)) line.remove();
  };
  let count = 0;
  for await (const event of await client.subscribe(stream, { last: PAGE, onErased, signal })) {
    const isEphemeral = event.id < 0;
    if (event.from !== me) setTyping(event.from, isEphemeral);
    if (isEphemeral) continue;
    // Someone who has scrolled up to read stays where they are.
    const wasAtBottom = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 20;
    if (event.from === me) [...pending.children].find(({ sendId }) => sendId === event.data?.sendId)?.remove();
    messages.append(lineOf(event, me));
    oldest ??= event.id;
    if (++count === PAGE) earlier.hidden = false;
    if (wasAtBottom) scroller.scrollTop = scroller.scrollHeight;
  }
}
