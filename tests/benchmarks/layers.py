"""Where the time of an admitted request goes. Each step includes those above it."""

import socket
import sys

from .calls import PEERS, decorators, started
from .harness import ROOMY, added, heading, new_view, returning, row


def local_steps(store, server):
    return {"Lock, table and ring": lambda charges: store.hit(charges, False)}


def redis_steps(store, server):
    wire = socket.create_connection(("127.0.0.1", server.port))

    def ping(charges):
        wire.send(b"PING\r\n")
        wire.recv(16)

    return {"PING on a bare socket": ping, "Script and packing": store.hit}


def main(kind):
    with started(kind) as server:
        from ratelimit_window.engine import process
        from ratelimit_window.stores import Window

        bare, window = new_view(), Window("layers", 1_000_000, 3_600_000)

        def view_with(step):
            def view(request):
                step([(window, request.META["REMOTE_ADDR"], 1)])
                return bare(request)

            return view

        steps = (redis_steps if server else local_steps)(process.get().store.primary, server)
        limiters, _ = decorators(kind, server)
        views = {name: view_with(step) for name, step in steps.items()}
        views["Key, overrides, decision, totals, headers"] = limiters["ours"](ROOMY)(new_view())
        times = added(views | {"peer": limiters[PEERS[1]](ROOMY)(new_view())}, bare, returning())
        heading(f"Store: {kind}. Running total.", "Step", "Microseconds", f"Share of {PEERS[1]}")
        for name in views:
            row(name, times[name], times.ratio(name, "peer"))


if __name__ == "__main__":
    main(sys.argv[1])
