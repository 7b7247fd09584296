"""Serves one limited request at import, before the server forks its workers."""

from django.test import RequestFactory

from tests.site.servers import wsgi

request = RequestFactory().get("/hundred/", HTTP_HOST="127.0.0.1", HTTP_X_FORWARDED_FOR="192.0.2.1")
wsgi(request.environ, lambda *_: None).close()
