"""Requests through Django's ASGI handler, by a client that may hang up."""

import asyncio

from django.core.handlers.asgi import ASGIHandler


async def request(path, hang_up=None, application=None):
    """The status, or None. The client leaves when the awaitable `hang_up` is done."""
    scope = {"type": "http", "method": "GET", "path": path, "headers": []}
    scope["client"] = "127.0.0.1", 1
    messages, statuses = [{"type": "http.request"}], []

    async def receive():
        if messages:
            return messages.pop()
        await (hang_up or asyncio.Event().wait())
        return {"type": "http.disconnect"}

    async def send(message):
        statuses.append(message.get("status"))

    await (application or ASGIHandler())(scope, receive, send)
    return statuses[0] if statuses else None


async def after_turns(count):
    """Lets the event loop go round this many times."""
    for _ in range(count):
        await asyncio.sleep(0)
