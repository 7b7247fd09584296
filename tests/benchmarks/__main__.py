"""make bench ARGS="local redis": any of the parts below, or all. Prints Markdown tables."""

import subprocess
import sys

PARTS = {
    "local": ["calls", "local"],
    "redis": ["calls", "redis"],
    "memcached": ["calls", "memcached"],
    "database": ["database"],
    "local-layers": ["layers", "local"],
    "redis-layers": ["layers", "redis"],
    "local-waiting": ["waiting", "local"],
    "redis-waiting": ["waiting", "redis"],
    "logins": ["logins"],
    "scale": ["scale"],
    "conditions": ["conditions"],
    "http": ["http"],
    "traffic": ["traffic"],
    "tools": ["tools"],
    "replay": ["replay"],
}

# Each in a process of its own, because Django is configured once per process.
for part in sys.argv[1:] or PARTS:
    if part not in PARTS:
        sys.exit(f"Choose from: {' '.join(PARTS)}")
    module, *arguments = PARTS[part]
    subprocess.run([sys.executable, "-m", f"tests.benchmarks.{module}", *arguments], check=True)
