"""A stand-in for a language model, in which a token is a word."""

import time

MAX_ANSWER = 200  # tokens
ANSWER = (
    "A sliding window counts what a client has used in the period that ends now. It has no "
    "edge at which the count starts again, so no burst can get twice the limit through."
)


def prompt_tokens(request):
    return len(request.body.split())


def estimate(request):
    """The most that the request can cost."""
    return prompt_tokens(request) + MAX_ANSWER


def generate(prompt):
    for word in ANSWER.split():
        time.sleep(0.08)
        yield f"{word} "
