from django.contrib import admin
from django.http import HttpResponse
from django.urls import path


def ok(request, **kwargs):
    return HttpResponse("ok")


urlpatterns = [
    path("admin/", admin.site.urls),
    path("ping/", ok, name="ping"),
    path("search/", ok, name="search"),
    path("api/items/<int:pk>/", ok, name="item"),
]
