"""make bench ARGS="local redis": any of the parts below, or all. Prints Markdown tables.

With --quick each comparison has three rounds, which shows that it runs but gives no true figures.
"""

import os
import subprocess
import sys
import time

from .harness import QUICK_VARIABLE

# Each command has a process of its own, because Django is configured once per process.
PARTS = {
    "local": ["calls local"],
    "redis": ["calls redis"],
    "memcached": ["calls memcached"],
    "database": ["database postgresql", "database mariadb", "database sqlite"],
    "trips": ["trips"],
    "local-features": ["features local"],
    "redis-features": ["features redis"],
    "local-layers": ["layers local"],
    "redis-layers": ["layers redis"],
    "local-waiting": ["waiting local"],
    "redis-waiting": ["waiting redis"],
    "logins": ["logins"],
    "scale": ["scale"],
    "conditions": ["conditions"],
    "http": ["http"],
    "traffic": ["traffic"],
    "tools": ["tools"],
    "replay": ["replay"],
}


def succeeds(command):
    module, *arguments = command.split()
    child = subprocess.Popen([sys.executable, "-m", f"{__package__}.{module}", *arguments])
    try:
        return child.wait() == 0
    finally:
        # subprocess.run would kill it before it has stopped its servers.
        child.terminate()
        child.wait()


def main(words):
    if "--quick" in words:
        os.environ[QUICK_VARIABLE] = "1"
    parts = [word for word in words if word != "--quick"] or list(PARTS)
    if not set(parts) <= PARTS.keys():
        sys.exit(f"Choose from: {' '.join(PARTS)}")
    failed = []
    for part in parts:
        started = time.monotonic()
        failed += [command for command in PARTS[part] if not succeeds(command)]
        print(f"\nThe part {part} took {time.monotonic() - started:.0f} s.", file=sys.stderr)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


main(sys.argv[1:])
