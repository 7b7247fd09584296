"""Stand-ins for managed and proxied Redis."""

import contextlib

from .servers import Redis, Server, free_port, program, redis_cache, wait_until


def limited_user(nodes, *denied):
    """An alias for a user who may do everything but these."""
    for node in nodes:
        node("ACL", "SETUSER", "limited", "reset", "on", ">secret", "~*", "+@all", *denied)
    return redis_cache(f"redis://limited:secret@127.0.0.1:{nodes[0].port}/0")


@contextlib.contextmanager
def one_endpoint():
    """Enforces hash slots behind one address, and refuses CLUSTER."""
    with Redis("--cluster-enabled", "yes", "--cluster-port", free_port()) as server:
        server("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: b"cluster_state:ok" in server("CLUSTER", "INFO"))
        yield limited_user([server], "-cluster", "-info")


class Twemproxy(Server):
    """Routes a script by its first key, and hangs up on CLUSTER, INFO, SCAN and CLIENT."""

    def __init__(self, *backends):
        super().__init__()
        self.stats_port = free_port()
        servers = "".join(f"    - 127.0.0.1:{backend.port}:1\n" for backend in backends)
        (self.folder / "proxy.yml").write_text(
            f'pool:\n  listen: 127.0.0.1:{self.port}\n  redis: true\n  hash_tag: "{{}}"\n'
            f"  hash: murmur\n  distribution: modula\n  servers:\n{servers}"
        )

    def command(self):
        return [program("nutcracker"), "-c", "proxy.yml", "-a", "127.0.0.1", "-s", self.stats_port]

    def cache(self):
        return redis_cache(f"redis://127.0.0.1:{self.port}/0")
