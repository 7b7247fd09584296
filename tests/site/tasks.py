"""A Celery app whose workers write totals only as they exit."""

import os

from celery import Celery

from ratelimit_window import Limit

app = Celery(broker=os.environ["BROKER"], backend=os.environ["BROKER"])


@app.task(name="send")
def send():
    from ratelimit_window.rules import loader

    loader.TICK = 3600
    return bool(Limit("5/h", name="send").hit())
