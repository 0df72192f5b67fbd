"""The three ways to use the simulator: in process, on a background thread, or as a server."""

import json
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property

import uvicorn

from store.simulator.app import App
from store.simulator.blocks import Json
from store.simulator.engine import Engine
from store.simulator.log import Received
from store.simulator.request import API_VERSION
from store.simulator.steps import COUNT_PATH, MESSAGES_PATH

HOST = "127.0.0.1"
_KEEP_ALIVE_SECONDS = 600  # Longer than any client's, so that no request meets a closing socket.


class Simulator(Engine):
    """A stand-in Messages API. It listens on loopback only."""

    @cached_property
    def app(self) -> App:
        return App(self)

    def answer(
        self, request: Json, betas: Iterable[str] = (), *, version: str = API_VERSION
    ) -> Received:
        """Answer a Messages request without HTTP."""
        return self._in_process(MESSAGES_PATH, request, betas, version)

    def count_tokens(
        self, request: Json, betas: Iterable[str] = (), *, version: str = API_VERSION
    ) -> Received:
        """Count a request's tokens without HTTP."""
        return self._in_process(COUNT_PATH, request, betas, version)

    @contextmanager
    def serve(self, port: int = 0) -> Iterator[str]:
        """Serve on a background thread, and give the base URL."""
        server = self._server()
        # The socket listens before the thread starts, so early connections simply wait.
        with _listen(port) as listener:
            url = f"http://{HOST}:{listener.getsockname()[1]}"
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            try:
                yield url
            finally:
                self.app.stopping.set()
                server.should_exit = True
                thread.join()
                self.app.stopping.clear()

    def run(self, port: int) -> None:
        """Print the address, and serve until interrupted."""
        with _listen(port) as listener:
            url = f"http://{HOST}:{listener.getsockname()[1]}"
            print(f"The simulator is listening on {url}", flush=True)
            self._server().run([listener])

    def _server(self) -> uvicorn.Server:
        config = uvicorn.Config(
            self.app,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=1,
        )
        return uvicorn.Server(config)

    def _in_process(self, path: str, request: Json, betas: Iterable[str], version: str) -> Received:
        headers = {
            "x-api-key": "simulated",
            "anthropic-version": version,
            "anthropic-beta": ",".join(betas),
        }
        received = Received(path, headers, json.dumps(request).encode())
        fault = self.handle(received).fault
        received.completed = fault is None or fault.kind == "stall"
        return received


def _listen(port: int) -> socket.socket:
    listener = socket.create_server((HOST, port), backlog=2048)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
