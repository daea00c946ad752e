import { createApp, h, nextTick, ref } from "vue";
import Room from "./Room.vue";
import { client } from "./relay.js";

const props = ref({ client, room: null });
createApp(() => props.value.room && h(Room, props.value)).mount("main");
window.client = client;
window.show = (room) => {
  props.value.room = room;
  return nextTick();
};
