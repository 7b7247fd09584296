from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView
from django.contrib.staticfiles.urls import staticfiles_urlpatterns
from django.urls import path

from . import metering, views

urlpatterns = [
    path("", views.home),
    path("ping/", views.ping),
    path("report/", views.report),
    path("search/", views.search),
    path("products/", views.products, name="products"),
    path("api/items/", views.items),
    path("sms/", views.send_code),
    path("chat/", metering.chat),
    path("usage/", metering.usage_page),
    path("login/", LoginView.as_view(template_name="login.html"), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("admin/", admin.site.urls),
    *staticfiles_urlpatterns(),
]
