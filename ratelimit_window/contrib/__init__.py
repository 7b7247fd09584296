"""Adapters for other packages. Each needs its own extra."""
