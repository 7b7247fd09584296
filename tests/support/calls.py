"""Short ways to make requests in this process."""

import json
from io import StringIO

from django.core import checks
from django.core.management import call_command
from django.http import HttpResponse
from django.test import Client

ME = "127.0.0.1"


def ok(request, **kwargs):
    return HttpResponse("ok")


async def aok(request, **kwargs):
    return HttpResponse("ok")


def statuses(path, count, client=None, method="get", **extra):
    send = getattr(client or Client(), method)
    return [send(path, **extra).status_code for _ in range(count)]


def command(*words, **options):
    out = StringIO()
    call_command("ratelimit", *map(str, words), stdout=out, **{"stderr": StringIO(), **options})
    return out.getvalue()


def data(*words):
    return json.loads(command(*words, "--json"))


def used():
    """{(limit, client): count}"""
    return {(row["limit"], row["client"]): row["used"] for row in data("top")}


def counts():
    return {name: count for (name, _), count in used().items()}


def problems(deploy=False):
    found = checks.run_checks(tags=["ratelimit"], include_deployment_checks=deploy)
    return {each.id.removeprefix("ratelimit_window."): f"{each.msg} {each.hint}" for each in found}


def remarks(*words):
    errors = StringIO()
    command(*words, stderr=errors)
    return errors.getvalue()


def brief(rows):
    return [
        (row["limit"], row["client"], row["used"], row["quota"], bool(row["retry_after"]))
        for row in rows
    ]
