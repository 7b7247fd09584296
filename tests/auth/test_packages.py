"""Runs tests/auth/packages, whose apps would change the admin and the checks of other tests."""

import subprocess
import sys

import pytest

from tests.support.servers import ROOT


@pytest.mark.parametrize("file", ["logins.py", "recipes.py"])
def test_the_tests_with_other_packages_pass(file):
    words = ["-q", "--ds", "tests.auth.packages.settings", f"tests/auth/packages/{file}"]
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *words]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
