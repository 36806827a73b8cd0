"""An S3 server on loopback that takes uploads and keeps only their sizes. It trusts the client's Content-MD5."""

from __future__ import annotations

import base64
import hashlib
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

part_sizes: dict[str, int] = {}
objects: dict[str, dict[str, str]] = {}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, status: int, body: str = "", headers: dict[str, str] | None = None) -> None:
        self.send_response_only(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def store(self, size: int, etag: str) -> None:
        headers = {"Content-Length": str(size), "ETag": etag, "Last-Modified": self.date_time_string()}
        objects[urlsplit(self.path).path] = headers

    def do_HEAD(self) -> None:
        headers = objects.get(urlsplit(self.path).path)
        self.answer(200 if headers else 404, headers=headers)

    def do_DELETE(self) -> None:
        objects.pop(urlsplit(self.path).path)
        self.answer(204)

    def do_PUT(self) -> None:
        size = left = int(self.headers.get("Content-Length", 0))
        buffer = memoryview(bytearray(1 << 18))
        while left and (read := self.rfile.readinto(buffer[:left])):
            left -= read
        md5 = base64.b64decode(self.headers.get("Content-MD5", "")).hex()
        if "uploadId" in self.path:
            part_sizes[md5] = size
        else:
            self.store(size, f'"{md5}"')
        self.answer(200, headers={"ETag": f'"{md5}"'})

    def do_POST(self) -> None:
        md5s = re.findall("[0-9a-f]{32}", self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        if "uploadId" not in self.path:
            self.answer(200, "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>")
            return
        digest = hashlib.md5(bytes.fromhex("".join(md5s))).hexdigest()
        etag = f'"{digest}-{len(md5s)}"'
        self.store(sum(part_sizes[md5] for md5 in md5s), etag)
        self.answer(200, f"<CompleteMultipartUploadResult><ETag>{etag}</ETag></CompleteMultipartUploadResult>")


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
