from django.db import migrations, models


def add_customers(apps, schema_editor):
    organisations = apps.get_model("example", "Organisation").objects
    acme = organisations.create(name="Acme", plan="free")
    globex = organisations.create(name="Globex", plan="pro")
    for organisation, secret in (acme, "acme-web"), (acme, "acme-batch"), (globex, "globex-web"):
        apps.get_model("example", "ApiKey").objects.create(organisation=organisation, secret=secret)


def primary_key():
    return models.BigAutoField(
        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
    )


class Migration(migrations.Migration):
    initial = True
    operations = [
        migrations.CreateModel(
            "Organisation",
            [
                ("id", primary_key()),
                ("name", models.CharField(max_length=100)),
                (
                    "plan",
                    models.CharField(max_length=20, choices=[("free", "free"), ("pro", "pro")]),
                ),
            ],
        ),
        migrations.CreateModel(
            "ApiKey",
            [
                ("id", primary_key()),
                ("organisation", models.ForeignKey("example.Organisation", models.CASCADE)),
                ("secret", models.CharField(max_length=100, unique=True)),
            ],
        ),
        migrations.RunPython(add_customers, migrations.RunPython.noop),
    ]
