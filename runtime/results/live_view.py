"""`--show`: each source's newest overlay, on a page that only this machine can reach."""

import json
import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from time import monotonic
from typing import Any

from ..errors import AdventrtError, reason
from ..media.video_writer import as_jpeg
from .encoding import Encoded

PORT = 8420
_PAGE = Path(__file__).with_suffix(".html")
# Any other name means that a web page has pointed its own domain at this machine.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")


class LiveView:
    """A picture is encoded only when a browser asks for it, so an unwatched view costs nothing."""

    def __init__(self, names: Sequence[str], port: int) -> None:
        self._names = names
        self._newest: dict[int, tuple[Encoded, float]] = {}
        try:
            self._server = ThreadingHTTPServer(("127.0.0.1", port), _handler(self))
        except (OSError, OverflowError) as error:
            raise AdventrtError(
                f"--show cannot use port {port} ({reason(error)}); give another --port"
            ) from error
        self.address = f"http://127.0.0.1:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def show(self, number: int, encoded: Encoded) -> None:
        self._newest[number] = encoded, monotonic()

    def answer(self, path: str) -> tuple[str, bytes] | None:
        """The type and content for a request's path."""
        newest = dict(self._newest)
        if path == "/":
            return "text/html; charset=utf-8", _PAGE.read_bytes()
        if path == "/status":
            status = [
                {"number": n, "name": self._names[n], "age": monotonic() - when, **encoded.line}
                for n, (encoded, when) in sorted(newest.items())
            ]
            return "application/json", json.dumps(status).encode()
        for number, (encoded, _) in newest.items():
            if path == f"/{number}.jpg" and encoded.result.overlay is not None:
                return "image/jpeg", as_jpeg(encoded.result.overlay)
        return None

    def forget(self, number: int) -> None:
        self._newest.pop(number, None)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


@dataclass(frozen=True)
class ViewedSource:
    """One source's sink. Its picture stays on the page until it is closed."""

    view: LiveView
    number: int

    def write(self, encoded: Encoded) -> None:
        self.view.show(self.number, encoded)

    def close(self) -> None:
        self.view.forget(self.number)


def _handler(view: LiveView) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def handle(self) -> None:
            with suppress(ConnectionError):  # a closed tab
                super().handle()

        def do_GET(self) -> None:
            if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
                return self.send_error(HTTPStatus.FORBIDDEN)
            if not (answer := view.answer(self.path.partition("?")[0])):
                return self.send_error(HTTPStatus.NOT_FOUND)
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", answer[0])
            self.send_header("Cache-Control", "no-store")
            self.send_header("Cross-Origin-Resource-Policy", "same-origin")
            self.end_headers()
            self.wfile.write(answer[1])

        def log_message(self, format: str, *arguments: Any) -> None:
            """Requests are not news."""

    return Handler
