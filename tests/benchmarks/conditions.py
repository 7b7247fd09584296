"""Whether the cost of a rule grows with its agents, or with what a client sends."""

import random
import string

from django.urls import re_path

from .harness import added, as_if_busy, heading, new_view, row, start_django

CHROME = (
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/140.0.{}.0 Safari/537.36"
)


def main():
    start_django(ROOT_URLCONF=(re_path("", new_view()),), counters=50_000)
    from ratelimit_window.middleware import RateLimitMiddleware
    from ratelimit_window.models import Rule

    as_if_busy()
    view, chance = new_view(), random.Random(1)
    middleware = {"ours": RateLimitMiddleware(view)}
    names = ["".join(chance.choices(string.ascii_letters, k=8)) + "Bot" for _ in range(1000)]

    def costs(condition, key, *texts):
        Rule.objects.all().delete()
        Rule.objects.create(name="r", action="block", **condition)
        return [
            added(middleware, view, lambda n, t=text: {key: t.format(n)}, rounds=21)["ours"]
            for text in texts
        ]

    title = "A rule that does not match; microseconds added by the middleware."
    heading(title, "Agents in the rule", "A browser", "8 KB", "8 KB of near misses")
    near = " ".join(name[:-1] for name in names)[:8000]
    for count in 10, 1000:
        texts = CHROME, "a" * 8000 + "{}", near + "{}"
        row(count, *costs({"user_agent": names[:count]}, "HTTP_USER_AGENT", *texts))

    heading(
        title, "Query in the rule", "Three fields", "8 KB value", "4,000 fields", "8 KB of escapes"
    )
    texts = "q=shoes&page={}&sort=new", "q={}" + "a" * 8000, "c&" * 4000, "%63" * 2700
    for value in "color", "q=*red*":
        row(value, *costs({"query": value}, "QUERY_STRING", *texts))


if __name__ == "__main__":
    main()
