"""The web server, on a thread of its own so that the main thread can handle signals."""

import asyncio
import socket
import threading

import uvicorn

from console import sso
from resilience.child_processes import not_inherited
from resilience.db import live_updates
from resilience.db.config import config
from resilience.db.connections import off_thread
from resilience.db.keyring import keyring
from resilience.db.models import Setting
from resilience.errors import SetupError


class WebServer:
    """The Uvicorn server of the console, which binds its port as soon as it is created."""

    def __init__(self, host: str, port: int) -> None:
        keyring()
        # Report a wrong single sign-on setting now, and not to the first person who signs in.
        sso.provider()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family, backlog=2048)
        except OSError as error:
            raise SetupError(
                f"Cannot listen on {host}:{port}: {error.strerror}. Choose another with --port."
            ) from None
        not_inherited(self._socket)
        # Accepted sockets inherit this. Without it each response waits 40 ms for an ACK.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        named = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(
            host, f"[{host}]" if ":" in host else host
        )
        self.address = f"http://{named}:{self._socket.getsockname()[1]}"
        self._server = uvicorn.Server(
            uvicorn.Config(
                "console.asgi:application",
                lifespan="off",
                log_config=None,
                # A sign-in link's secret is in its URL.
                access_log=False,
                server_header=False,
                ws_max_size=4096,
                # WebSocket messages are small, and would be compressed again for each page.
                ws_per_message_deflate=False,
                timeout_graceful_shutdown=5,
            )
        )
        self.thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)

    def start(self) -> None:
        """Record the console's address, start serving, and return when the server is ready."""
        off_thread(lambda: Setting.write(Setting.CONSOLE_URL, self.address))
        self.thread.start()
        while not self._server.started:
            if not self.thread.is_alive():
                raise SetupError("The web server did not start. The log above says why.")
            self.thread.join(0.01)

    def stop(self) -> None:
        """Ask the server to stop, and wake the requests that are waiting for a task."""
        self._server.should_exit = True
        live_updates.stopping.set()
        live_updates.wake_listeners(None)

    async def _serve(self) -> None:
        from console.live import relay_local_changes, relay_to_pages

        relay_functions = (
            [relay_to_pages] if config().redis_url else [relay_to_pages, relay_local_changes]
        )
        relays = [asyncio.create_task(relay()) for relay in relay_functions]
        await self._server.serve([self._socket])
        for relay in relays:
            relay.cancel()
