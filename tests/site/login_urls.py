import os
import time

from django.contrib.auth.hashers import MD5PasswordHasher
from django.urls import path
from rest_framework.authentication import BasicAuthentication
from rest_framework.permissions import IsAuthenticated
from rest_framework.response import Response
from rest_framework.views import APIView

from . import urls


class SlowHasher(MD5PasswordHasher):
    """As slow as a real one, so that attempts overlap, but idle. Logs each check."""

    def verify(self, password, encoded):
        os.write(2, f"Checked {password}\n".encode())
        time.sleep(0.2)
        return super().verify(password, encoded)


class Me(APIView):
    authentication_classes = [BasicAuthentication]
    permission_classes = [IsAuthenticated]

    def get(self, request):
        return Response({"name": request.user.username})


urlpatterns = [path("me/", Me.as_view()), *urls.urlpatterns]
