name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    # Debian, as root, so that `make test` installs the servers that it needs.
    container: python:${{ matrix.python }}-trixie
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", run: "make lint test && bash .ci/installs" }
          - { python: "3.11", run: "bash .ci/versions oldest" }
          - { python: "3.14", run: "bash .ci/versions newest" }
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*'
      - run: ${{ matrix.run }}
