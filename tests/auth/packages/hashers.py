from django.contrib.auth.hashers import MD5PasswordHasher

checked = []


class Counting(MD5PasswordHasher):
    """Notes each password that is compared with an account's."""

    def verify(self, password, encoded):
        checked.append(password)
        return super().verify(password, encoded)
