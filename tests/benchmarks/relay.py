"""A proxy on loopback that counts the round trips to a Redis server, and can delay each."""

import contextlib
import multiprocessing
import select
import socket
import threading
import time

from tests.support.servers import redis_cache


class Relay:
    """It has a process of its own, so that it does not wait for the caller's interpreter lock."""

    def __init__(self, server):
        context = multiprocessing.get_context("fork")
        self.trips = context.Value("q")
        self.delay = context.RawValue("d")  # seconds
        self._target = "127.0.0.1", server.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._process = context.Process(target=self._accept, daemon=True)
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def cache(self):
        return redis_cache(self.url)

    def __enter__(self):
        with self._listener:
            self._process.start()
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.join()

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            threading.Thread(target=self._carry, args=[client], daemon=True).start()

    def _carry(self, client):
        """A round trip begins when the client speaks after an answer, so a pipeline is one."""
        with client, socket.create_connection(self._target) as server:
            other, spoke_last = {client: server, server: client}, server
            for each in other:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with contextlib.suppress(ConnectionError):
                while data := (speaker := select.select(other, [], [])[0][0]).recv(65536):
                    if speaker is client and spoke_last is server:
                        with self.trips.get_lock():
                            self.trips.value += 1
                        time.sleep(self.delay.value)
                    other[speaker].sendall(data)
                    spoke_last = speaker
