from django.http import StreamingHttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_POST

from ratelimit_window import ratelimit, usage

from .accounts import api_key_required  # sets request.organisation, or answers 401
from .llm import estimate, generate, prompt_tokens
from .models import PLANS  # {"free": "1000/m, 5000/month", ...}


def organisation(request):
    return request.organisation


def plan_tokens(request):
    return PLANS[request.organisation.plan]


@api_key_required
@require_POST
@ratelimit("60/m, 2 at once", key=organisation, name="chat")
@ratelimit(plan_tokens, key=organisation, cost=estimate, name="tokens")
def chat(request):
    def stream(tokens):
        try:
            for token in generate(request.body):
                tokens += 1
                yield token
        finally:  # also when the client hangs up
            request.ratelimit.settle(tokens, name="tokens")

    return StreamingHttpResponse(stream(prompt_tokens(request)), content_type="text/plain")


@api_key_required
def usage_page(request):
    rows = usage(request, name="chat") + usage(request, name="tokens")
    return render(request, "usage.html", {"rows": rows})
