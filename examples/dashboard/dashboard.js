// One subscription both loads the rows and follows them, so there is no seam at which an older status could win.

// The address of "gapless dev". Never take it from the page's URL: the page runs the code that it serves.
const RELAY = "http://127.0.0.1:7480";

const $ = (selector) => document.querySelector(selector);

function showState({ state, cause }) {
  $("#state").textContent = cause ? `${state}: ${cause.message}` : state;
}

function toRow({ data: order, ts }) {
  const row = $("template").content.firstElementChild.cloneNode(true);
  const [id, item, status, changed] = row.cells;
  row.dataset.status = order.status;
  id.textContent = order.id;
  item.textContent = order.item;
  status.firstChild.textContent = order.status;
  changed.textContent = new Date(ts / 1000).toLocaleTimeString(); // ts is in microseconds
  return row;
}

try {
  const [{ connect }, { latest }] = await Promise.all([
    import(`${RELAY}/v1/client.js`),
    import(`${RELAY}/v1/latest.js`),
  ]);
  const orders = latest(await connect(RELAY, { keepTrying: true }), "order.*");
  orders.onChange(() => {
    showState(orders);
    const events = [...orders.events.values()].sort((a, b) => a.data.id - b.data.id);
    $("tbody").replaceChildren(...events.map(toRow));
  });
} catch (error) {
  showState({ state: "stopped", cause: error });
}
