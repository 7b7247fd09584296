"""A Django REST framework view whose user comes from a Token header."""

from django.contrib.auth.models import User
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.response import Response
from rest_framework.views import APIView

from tests.support.calls import statuses


class Token(BaseAuthentication):
    def authenticate(self, request):
        if not (token := request.headers.get("Token")):
            return None
        if user := User.objects.filter(username=token).first():
            return user, token
        raise AuthenticationFailed

    def authenticate_header(self, request):
        return "Token"


class Base(APIView):
    authentication_classes = [Token]

    def get(self, request):
        return Response({"limited": request.limited})

    def post(self, request):
        return Response(request.data, status=int(request.data["status"]))


def api(*throttles, **attributes):
    return type("Api", (Base,), {"throttle_classes": throttles, **attributes}).as_view()


def admitted(token="", count=6):
    return statuses("/a/", count, HTTP_TOKEN=token).count(200)
