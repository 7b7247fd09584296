from functools import wraps

from django.http import JsonResponse
from django.views.decorators.csrf import csrf_exempt

from .models import ApiKey


def api_key_required(view):
    """Sets `request.organisation`, or answers 401."""

    @csrf_exempt
    @wraps(view)
    def authenticated(request):
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            # The front page keeps the chosen key in a cookie, which is good only for reading.
            secret = request.COOKIES.get("api_key", "") if request.method == "GET" else ""
        key = ApiKey.objects.select_related("organisation").filter(secret=secret.strip()).first()
        if not key:
            detail = "Send a key from the front page, as in Authorization: Bearer acme-web."
            return JsonResponse(
                {"detail": detail}, status=401, headers={"WWW-Authenticate": "Bearer"}
            )
        request.organisation = key.organisation
        return view(request)

    return authenticated
