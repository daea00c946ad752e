"""Serves the page, and writes each run to a stream of its own: the prompt, the tokens, and the end."""

import json
import logging
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from http.client import HTTPException
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

RELAY = "http://127.0.0.1:7480"
PORT = 8000
ATTEMPTS = 30
MAX_PROMPT_BYTES = 8192


class Superseded(Exception):
    """Another writer has added to the run, or has ended it."""


def publish(stream: str, data: dict[str, str], *, expect: int | None = None, final: bool = False) -> int:
    """Stores an event once, and returns its id. With `expect`, only if that is the id of the stream's newest."""
    # Every attempt has the same key. If only the answer was lost, the next one is a duplicate, and not a conflict.
    event: dict[str, object] = {"stream": stream, "data": data, "key": str(uuid.uuid4()), "final": final}
    if expect is not None:
        event["expect"] = expect
    request = Request(f"{RELAY}/v1/events", json.dumps(event).encode(), {"Content-Type": "application/json"})
    for _ in range(ATTEMPTS):
        try:
            with urlopen(request, timeout=15) as response:
                return int(json.load(response)["id"])
        except HTTPError as error:
            if error.code == HTTPStatus.CONFLICT:
                raise Superseded(json.load(error)["message"]) from error
            if error.code < HTTPStatus.INTERNAL_SERVER_ERROR and error.code != HTTPStatus.TOO_MANY_REQUESTS:
                raise RuntimeError(f"the relay refused an event: {error.read().decode()}") from error
            time.sleep(int(error.headers.get("Retry-After", 1)))
        except (OSError, HTTPException):
            time.sleep(1)
    raise ConnectionError(f"the relay took no event in {ATTEMPTS} attempts; is it running at {RELAY}?")


def stand_in_model(prompt: str) -> Iterator[str]:
    """Not a model: a fixed text, one word at a time. Call yours here."""
    text = (
        f"You asked: “{prompt}” I am only a stand-in for a model, so here is how these words reach you. "
        "Each one is an event in Postgres that names the one before it, so no second writer can slip in between. "
        "Reload the page, or open it in another window, and it catches up and carries on. "
        "My last event is marked final, and nothing can follow it."
    )
    for word in text.split():
        time.sleep(0.08)
        yield word + " "


def answer(stream: str, prompt: str, newest: int) -> None:
    try:
        for token in stand_in_model(prompt):
            newest = publish(stream, {"token": token}, expect=newest)
        publish(stream, {"end": "Finished"}, expect=newest, final=True)
    except Superseded as reason:
        logging.warning("left %s: %s", stream, reason)


def start(stream: str, prompt: str) -> None:
    """Of several requests to start one run, only the first finds its stream empty."""
    newest = publish(stream, {"prompt": prompt}, expect=0)
    threading.Thread(target=answer, args=(stream, prompt, newest), daemon=True).start()


def stop(stream: str) -> None:
    """Works from any process, since the relay refuses the writer's next token."""
    publish(stream, {"end": "Stopped"}, final=True)


class Handler(SimpleHTTPRequestHandler):
    def do_PUT(self) -> None:
        length = self.headers.get("Content-Length", "")
        if length.isdecimal() and 0 < int(length) <= MAX_PROMPT_BYTES:
            self.change_run(partial(start, prompt=self.rfile.read(int(length)).decode(errors="replace")))
        else:
            self.send_error(HTTPStatus.BAD_REQUEST, f"Send a prompt of 1 to {MAX_PROMPT_BYTES} bytes")

    def do_DELETE(self) -> None:
        self.change_run(stop)

    def change_run(self, change: Callable[[str], None]) -> None:
        match = re.fullmatch(r"/runs/([a-z0-9-]{1,64})", self.path)
        if not match:
            self.send_error(HTTPStatus.NOT_FOUND, "Use /runs/ID, with an ID of lowercase letters, digits and dashes")
            return
        try:
            with suppress(Superseded):  # It has already started, or ended.
                change(f"run.{match[1]}")
            self.send_response(HTTPStatus.NO_CONTENT)
            self.end_headers()
        except ConnectionError as error:
            self.send_error(HTTPStatus.SERVICE_UNAVAILABLE, str(error))


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", PORT), partial(Handler, directory=str(Path(__file__).parent / "page")))
    print(f"Open http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
