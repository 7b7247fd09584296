"""A Celery app that runs the recipe in the docs, and counts executions in the broker."""

import os
import re
from pathlib import Path

from celery import Celery, signals

app = Celery(broker=os.environ["BROKER"], backend=os.environ["BROKER"])

page = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
exec(re.search(r"## Celery tasks.*?```python\n(.*?)```", page, re.DOTALL)[1])


@signals.task_postrun.connect
def count(state, **kwargs):
    app.backend.client.rpush("executions", state)
