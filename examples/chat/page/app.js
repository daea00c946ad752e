// Signing in, and the list of rooms.
import { connect } from "/live/v1/client.js";
import { latest } from "/live/v1/latest.js";
import { $, api, avatar, element, onSubmit, showProblem } from "./helpers.js";
import { openRoom } from "./room.js";

const startOver = () => location.replace("/");

async function start(me) {
  $("#me").textContent = me;
  $("#chat").hidden = false;
  const client = await connect("/live", { keepTrying: true }); // the cookie says who this is
  client.onState((state, cause) => {
    $("#offline").hidden = state !== "connecting";
    if (cause?.code === "unauthorized") startOver();
  });

  // The state and the last message of each room that this user may read. Rooms come and go with their grants.
  const { events, onChange } = latest(client, ["info.*", "chat.*"], { allowed: true });
  let room;

  function show() {
    const id = location.hash.slice(1);
    const info = events.get(`info.${id}`)?.data;
    if (room && (room.id !== id || !info)) {
      room.close();
      room = undefined;
    }
    $("main").hidden = !info;
    if (info) room ??= openRoom(client, me, id);
    room?.showInfo(info);
    showRooms(events, id);
  }
  onChange(show);
  addEventListener("hashchange", show);

  onSubmit($("#new-room"), async (fields) => location.assign(`#${await api("POST", "rooms", fields)}`));
  $("#sign-out").onclick = () => api("DELETE", "session").then(startOver, showProblem);
  $("#delete-account").onclick = () => {
    if (confirm("Delete your account and all your messages?")) api("DELETE", "account").then(startOver, showProblem);
  };
}

function showRooms(events, openId) {
  const rooms = [];
  for (const [stream, info] of events) {
    if (!stream.startsWith("info.")) continue;
    const id = stream.slice("info.".length);
    const last = events.get(`chat.${id}`);
    const preview = typeof last?.data?.text === "string" ? `${last.from}: ${last.data.text}` : "No messages yet";
    const link = element("a", { href: `#${id}`, ariaCurrent: id === openId ? "page" : null });
    const { name } = info.data;
    link.append(avatar(name), element("b", {}, name), element("span", { className: "quiet" }, preview));
    rooms.push({ link, newest: (last ?? info).id });
  }
  $("#rooms").replaceChildren(...rooms.sort((a, b) => b.newest - a.newest).map(({ link }) => link));
}

onSubmit($("#sign-in"), (fields) => api("POST", "session", fields).then(startOver));
api("GET", "session").then(start, (error) => {
  $("#sign-in").hidden = false;
  if (error.status !== 401) showProblem(error);
});
