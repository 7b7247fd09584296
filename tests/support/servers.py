"""Real servers on free loopback ports, for tests, the chaos run and the benchmark."""

import contextlib
import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
AS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0


def program(name):
    """Its path. If it is missing the test is skipped, or under CI fails."""
    places = [ROOT / ".venv/valkey/bin"] if name == "valkey-server" else []
    places += [ROOT / ".venv/proxies/bin"] if name in ("caddy", "traefik") else []
    places += [
        *sorted(glob.glob("/usr/lib/postgresql/*/bin"))[::-1],
        os.environ["PATH"],
        "/usr/sbin",
    ]
    if found := shutil.which(name, path=os.pathsep.join(map(str, places))):
        return found
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


_handed_out = set()


def free_port():
    """Below the range that outgoing connections use, and apart from other test processes."""
    first = 10_000 + os.getpid() % 40 * 500
    for port in [*range(first, first + 500), *range(10_000, 30_000)]:
        if port not in _handed_out:
            _handed_out.add(port)
            with socket.socket() as probe, contextlib.suppress(OSError):
                probe.bind(("127.0.0.1", port))
                return port
    raise RuntimeError("no free port")


def wait_until(condition, seconds=20, every=0.02):
    """For what another process does. Returns the seconds that it took."""
    started = time.monotonic()
    while not condition():
        assert time.monotonic() - started < seconds, f"not so within {seconds} s"
        time.sleep(every)
    return time.monotonic() - started


class Server:
    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="rlw-test-"))
        self.process = None
        self.popen = {}

    def command(self):
        raise NotImplementedError

    def ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [str(word) for word in self.command()],
                **{"cwd": self.folder, **self.popen},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_until(lambda: self.process.poll() is not None or self.ready())
        assert self.process.poll() is None, self.log()
        return self

    def log(self):
        return (self.folder / "log").read_text()

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def freeze(self):
        self.signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def thaw(self):
        self.signal(signal.SIGCONT)

    def kill(self):
        if self.process and self.process.returncode is None:
            self.signal(signal.SIGKILL)
            self.process.wait()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *error):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


class Redis(Server):
    def __init__(self, *options, name="redis-server"):
        super().__init__()
        self.program, self.options = program(name), list(options)
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def command(self):
        return [
            self.program,
            "--port",
            self.port,
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            *self.options,
        ]

    def __call__(self, *words, **credentials):
        """The raw reply to one command."""
        import redis

        connection = redis.Connection("127.0.0.1", self.port, protocol=2, **credentials)
        try:
            connection.send_command(*words)
            return connection.read_response()
        finally:
            connection.disconnect()

    def cache(self, **options):
        return redis_cache(self.url, **options)


def redis_cache(location, **options):
    return {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": location, "OPTIONS": options}


class Memcached(Server):
    backend = "PyMemcacheCache"

    def command(self):
        user = ["-u", "nobody"] if AS_ROOT else []
        return [program("memcached"), "-l", "127.0.0.1", "-p", self.port, "-m", 512, *user]

    def cache(self):
        backend = f"django.core.cache.backends.memcached.{self.backend}"
        return {"BACKEND": backend, "LOCATION": f"127.0.0.1:{self.port}"}


class MemcachedByPylibmc(Memcached):
    backend = "PyLibMCCache"


class Postgres(Server):
    def __init__(self):
        super().__init__()
        if AS_ROOT:  # which PostgreSQL refuses to run as
            shutil.chown(self.folder, "nobody")
            self.popen = {"user": "nobody"}
        initdb = [
            program("initdb"),
            "-D",
            "data",
            "-U",
            "postgres",
            "-A",
            "trust",
            "-N",
            "-E",
            "UTF8",
        ]
        subprocess.run(initdb, cwd=self.folder, check=True, capture_output=True, **self.popen)

    def command(self):
        return [
            program("postgres"),
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            self.port,
            "-k",
            "",
            "-F",
        ]

    def ready(self):
        probe = [program("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        return subprocess.run(probe, check=False).returncode == 0

    def kill(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)  # its children have sessions of their own
            self.process.wait()

    def database(self):
        address = {"HOST": "127.0.0.1", "PORT": self.port, "USER": "postgres", "NAME": "postgres"}
        return {"ENGINE": "django.db.backends.postgresql", **address}


class Sentinel(Redis):
    def __init__(self, primary):
        super().__init__()
        (self.folder / "sentinel.conf").write_text(
            f"sentinel monitor main 127.0.0.1 {primary.port} 1\n"
            "sentinel down-after-milliseconds main 500\n"
            "sentinel failover-timeout main 3000\n"
        )

    def command(self):
        return [
            self.program,
            "sentinel.conf",
            "--sentinel",
            "--port",
            self.port,
            "--bind",
            "127.0.0.1",
        ]


@contextlib.contextmanager
def sentinel_group():
    """(primary, replica, sentinel, cache alias)"""
    with (
        Redis("--repl-diskless-sync-delay", 0) as primary,
        Redis("--replicaof", "127.0.0.1", primary.port) as replica,
    ):
        wait_until(lambda: b"master_link_status:up" in replica("INFO"))
        with Sentinel(primary) as sentinel:
            wait_until(
                lambda: any(b"ok" in each for each in sentinel("SENTINEL", "REPLICAS", "main"))
            )
            cache = redis_cache(
                "redis://main/0",
                CLIENT_CLASS="django_redis.client.SentinelClient",
                CONNECTION_FACTORY="django_redis.pool.SentinelConnectionFactory",
                SENTINELS=[["127.0.0.1", sentinel.port]],
            )
            yield primary, replica, sentinel, cache


@contextlib.contextmanager
def cluster(replicas=False):
    """Three primaries, then their replicas."""
    options = ["--cluster-enabled", "yes", "--cluster-node-timeout", 1000]
    options += ["--repl-diskless-sync-delay", 0, "--repl-ping-replica-period", 1]
    with contextlib.ExitStack() as stack:
        buses = [free_port() for _ in range(6 if replicas else 3)]
        nodes = [stack.enter_context(Redis(*options, "--cluster-port", bus)) for bus in buses]
        for number, (node, bus) in enumerate(zip(nodes, buses, strict=True)):
            node("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            if number < 3:
                node("CLUSTER", "ADDSLOTSRANGE", number * 5462, min(number * 5462 + 5461, 16383))
            if number:
                nodes[0]("CLUSTER", "MEET", "127.0.0.1", node.port, bus)
        wanted = b"cluster_state:ok", b"cluster_known_nodes:%d" % len(nodes)
        wait_until(lambda: all(w in node("CLUSTER", "INFO") for node in nodes for w in wanted))
        for primary, replica in zip(nodes, nodes[3:], strict=False):
            replica("CLUSTER", "REPLICATE", primary("CLUSTER", "MYID"))
        wait_until(lambda: all(b"master_link_status:up" in node("INFO") for node in nodes[3:]))
        wait_until(
            lambda: all(n("CLUSTER", "NODES").count(b"slave") == len(nodes) - 3 for n in nodes)
        )
        yield nodes
