from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("ratelimit_window", "0002_admin_pages")]

    operations = [
        migrations.CreateModel(
            name="Counter",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("label", models.BinaryField()),
                ("ring", models.BinaryField()),
                ("expires", models.BigIntegerField(db_index=True)),
            ],
            options={"default_permissions": ()},
        ),
    ]
