// One open room: its members, and who is online or typing.
import { presence } from "/live/v1/presence.js";
import { $, api, element, onSubmit, showProblem } from "./helpers.js";
import { openMessages } from "./messages.js";

const TYPING_MS = 3000;

export function openRoom(client, me, id) {
  const stream = `chat.${id}`;
  const lifetime = new AbortController();
  const { signal } = lifetime;
  const fail = (error) =>
    showProblem(error.code === "forbidden" ? new Error("You are no longer in that room.") : error);
  let members = [];
  let online = new Map();
  /** Who is typing, and the timer that forgets it. */
  const typists = new Map();

  function showMembers() {
    const items = members.map((name) => {
      const label = name === me ? "Leave the room" : `Remove ${name}`;
      const onclick = () => confirm(`${label}?`) && api("DELETE", `rooms/${id}/members`, { name }).catch(fail);
      const state = online.has(name) ? "online" : "offline";
      const remove = element("button", { className: "link", ariaLabel: label, onclick }, "×");
      return element("li", { className: state, title: state }, element("span", {}, name), remove);
    });
    $("#members").replaceChildren(...items);
  }

  function setTyping(name, isTyping) {
    if (signal.aborted) return;
    clearTimeout(typists.get(name));
    if (isTyping) typists.set(name, setTimeout(setTyping, TYPING_MS, name, false));
    else typists.delete(name);
    const names = [...typists.keys()];
    $("#typing").textContent = names.length ? `${names.join(", ")} ${names.length > 1 ? "are" : "is"} typing…` : "";
  }

  // Typing is ephemeral, since a late notice is of no use.
  let typingSentAt = 0;
  $("#send").oninput = () => {
    if (Date.now() - typingSentAt < TYPING_MS / 3) return;
    typingSentAt = Date.now();
    client.publish(stream, "typing", { ephemeral: true }).catch(() => {}); // the next one will do
  };
  $("#typing").textContent = "";
  onSubmit($("#add-member"), (fields) => api("POST", `rooms/${id}/members`, fields));
  openMessages(client, me, stream, signal, setTyping).catch(fail);
  presence(client, stream, { data: {}, signal }).then((room) => {
    online = room.members;
    room.onChange(() => signal.aborted || showMembers());
    showMembers();
  }, fail);

  return {
    id,
    close: () => lifetime.abort(),
    showInfo(info) {
      if (info.members === members) return;
      $("h2").textContent = info.name;
      members = info.members;
      showMembers();
    },
  };
}
