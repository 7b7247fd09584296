import pytest
from django.contrib.auth.models import Group, User


@pytest.fixture
def users(db):
    User.objects.create(pk=1, username="free")
    User.objects.create(pk=2, username="pro").groups.add(Group.objects.create(name="pro"))
