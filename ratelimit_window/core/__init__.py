"""Arithmetic and parsing. Nothing here imports Django or does I/O."""
