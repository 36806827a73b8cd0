"""An HTTP proxy on loopback that throttles some requests and cuts the connections of others. Arguments: URL LOG.

It prints its own URL, adds a line to LOG for each fault, and stops when standard input ends.
"""

from __future__ import annotations

import http.client
import itertools
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SLOW_DOWN = b"<Error><Code>SlowDown</Code></Error>"
# What becomes of each request in turn. Their number is prime, so that every kind of request meets every fault.
FAULTS = ["throttled", "", "", "", "request cut", "", "", "", "answer lost", "", "", "", "answer cut", "", "", "", ""]


class Server(ThreadingHTTPServer):
    request_queue_size = 256


def relay_to(address: str, log: Path) -> type[BaseHTTPRequestHandler]:
    faults = itertools.cycle(FAULTS)

    class Relay(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def relay(self) -> None:
            fault, length = next(faults), int(self.headers["content-length"] or 0)
            if fault:
                with log.open("a") as file:
                    print(fault, self.command, file=file)
            self.close_connection = bool(fault)
            body = self.rfile.read(length // 2 if fault == "request cut" else length)
            if fault == "throttled":
                self.answer(503, [("content-length", str(len(SLOW_DOWN))), ("connection", "close")], SLOW_DOWN)
            elif fault != "request cut":
                status, headers, content = self.ask_server(body)
                if fault != "answer lost":
                    self.answer(status, headers, content[: len(content) // 2] if fault else content)

        def ask_server(self, body: bytes) -> tuple[int, list[tuple[str, str]], bytes]:
            server = http.client.HTTPConnection(address, timeout=120)
            server.request(self.command, self.path, body, dict(self.headers))
            response = server.getresponse()
            content = response.read()
            server.close()
            headers = [header for header in response.getheaders() if header[0].lower() != "transfer-encoding"]
            if response.getheader("content-length") is None:
                headers.append(("content-length", str(len(content))))
            return response.status, headers, content

        def answer(self, status: int, headers: list[tuple[str, str]], content: bytes) -> None:
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content * (self.command != "HEAD"))

        def handle(self) -> None:
            try:
                super().handle()
            except ConnectionError:
                self.close_connection = True

    for method in ("GET", "HEAD", "PUT", "POST", "DELETE"):
        setattr(Relay, f"do_{method}", Relay.relay)
    return Relay


def main() -> None:
    url, log = sys.argv[1:]
    server = Server(("127.0.0.1", 0), relay_to(url.removeprefix("http://"), Path(log)))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
