"""Django's MySQL back end on PyMySQL, which needs no compiler, unlike mysqlclient."""

import pymysql

pymysql.install_as_MySQLdb()

from django.db.backends.mysql.base import DatabaseWrapper  # noqa: E402, F401
