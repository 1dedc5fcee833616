"""A worker's `/readyz` endpoint, for an orchestrator. It reveals nothing about any task."""

import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from resilience.child_processes import not_inherited
from resilience.errors import SetupError


def serve_readiness(host: str, port: int, why_not_ready: Callable[[], str]) -> str:
    """Serve `/readyz` on a background thread, and return its URL."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            if self.path != "/readyz":
                return self.send_error(404)
            problem = why_not_ready()
            self.send_response(503 if problem else 200)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(f"{problem or 'ready'}\n".encode())
            return None

        def log_message(self, *_: object, **__: object) -> None:
            """Log nothing, since the check is requested every few seconds."""

    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except OSError as error:
        raise SetupError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
    not_inherited(server.socket)
    threading.Thread(target=server.serve_forever, name="resilience readiness", daemon=True).start()
    return f"http://{host}:{server.server_port}/readyz"
