"""A site with every supported way to sign in, and its tests. To run some by hand:

pytest --ds tests.auth.packages.settings tests/auth/packages/logins.py
"""
