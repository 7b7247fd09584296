from django.db import models

PLANS = {"free": "1000/m, 5000/month", "pro": "100000/m, 5000000/month"}


class Organisation(models.Model):
    name = models.CharField(max_length=100)
    plan = models.CharField(max_length=20, choices=[(plan, plan) for plan in PLANS])

    def __str__(self):
        return self.name


class ApiKey(models.Model):
    organisation = models.ForeignKey(Organisation, models.CASCADE)
    # The front page shows the keys. A real site would keep only their digests.
    secret = models.CharField(max_length=100, unique=True)

    def __str__(self):
        return f"A key of {self.organisation}"
