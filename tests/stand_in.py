"""Kaggle's competition service on loopback, reached by the real client as its proxy."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

KEY = "dummy0key0that0must0never0show"


class StandIn(ThreadingHTTPServer):
    """`replies` maps a path's last part to (status, body), to "hang", or to a list of those in turn.

    In a list, "cut" is the next reply, broken off halfway.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.calls, self.closing = [], threading.Event()
        scored = {"ref": 7, "status": "COMPLETE", "publicScore": "0.1234", "privateScore": "0.1250"}
        self.replies = {
            "DownloadDataFiles": (302, b""),
            "GetSubmissionLimits": (200, {"numAllowedNow": 5}),
            "StartSubmissionUpload": (200, {"token": "blob", "createUrl": f"{self.address}/upload?signature={KEY}"}),
            "upload": (200, b""),
            "CreateSubmission": (200, {"message": "ok", "ref": 7}),
            "GetSubmission": [(200, {"ref": 7, "status": "PENDING"}), (200, scored)],
            "ListSubmissions": (200, {"submissions": []}),
        }

    def make_environment(self, home):
        """Nothing is inherited. KAGGLE_API_ENVIRONMENT=TEST would select the real service."""
        route = {"KAGGLE_API_ENVIRONMENT": "LOCALHOST", "http_proxy": self.address, "https_proxy": self.address}
        return route | {"HOME": str(home), "KAGGLE_USERNAME": "dummy", "KAGGLE_KEY": KEY, "VERBOSE": "1"}

    def bodies(self, name):
        return [body for called, body in self.calls if called == name]


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        name = urlsplit(self.path).path.rsplit("/", 1)[-1]
        self.server.calls.append((name, self.rfile.read(int(self.headers.get("Content-Length", 0)))))
        reply = self.server.replies.get(name, (404, b""))
        if isinstance(reply, list):
            reply = reply.pop(0) if len(reply) > 1 else reply[0]
        if reply == "hang":
            self.server.closing.wait(60)
            return
        status, body = self.server.replies[name][0] if reply == "cut" else reply
        self.send_response(status)
        if status == 302:
            self.send_header("Location", f"{self.server.address}/files.zip")
        if isinstance(body, dict):
            body = json.dumps(body).encode()
            self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if reply == "cut" else body)

    do_GET = do_POST = do_PUT = answer

    def do_CONNECT(self):
        """Only the real service is reached over TLS. The tunnel is refused, and the test fails."""
        self.server.calls.append(("CONNECT", self.path))
        self.send_error(403)

    def log_message(self, *arguments):
        pass
