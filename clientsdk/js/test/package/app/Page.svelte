<script>
  import { flushSync } from "svelte";
  import { client } from "./relay.js";
  import Room from "./Room.svelte";

  const held = $state({ client, room: null });
  window.client = held.client;
  window.show = (room) => flushSync(() => (held.room = room));
</script>

{#if held.room}<Room {...held} />{/if}
