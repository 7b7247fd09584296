"""Ways to break a store, for the tests and the chaos run. Each is (do it, undo it)."""

from .servers import Server, free_port


def _change_password(server):
    server("CONFIG", "SET", "requirepass", "other")
    server("CLIENT", "KILL", "TYPE", "normal", password="other")


ANY_SERVER = {"refusing": (Server.kill, Server.start), "frozen": (Server.freeze, Server.thaw)}
REDIS = ANY_SERVER | {
    "out of memory": (
        lambda server: server("CONFIG", "SET", "maxmemory", 1),
        lambda server: server("CONFIG", "SET", "maxmemory", 0),
    ),
    "read-only": (
        lambda server: server("REPLICAOF", "127.0.0.1", free_port()),
        lambda server: server("REPLICAOF", "NO", "ONE"),
    ),
    "wrong password": (
        _change_password,
        lambda server: server("CONFIG", "SET", "requirepass", "", password="other"),
    ),
}
