from django.contrib.auth.models import Group
from django.db import transaction
from django.http import HttpResponse
from django.urls import path
from django.utils.crypto import get_random_string

from ratelimit_window import Limit, ratelimit
from tests.site import urls

inner = Limit("40/h, 1000/d", name="inner")


@ratelimit("60/h", name="outer")
def undone(request):
    """Charges before and after it writes, and then rolls back."""
    Group.objects.create(name=get_random_string(20))
    admitted = inner.hit("everyone")
    transaction.set_rollback(True)
    return HttpResponse(status=200 if admitted else 409)


urlpatterns = [path("undone/", undone), *urls.urlpatterns]
