"""The request path. Read limiter.py first."""
