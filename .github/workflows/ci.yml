name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.15"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/setup-node@v4
        with:
          node-version: 24
      - name: Allow user namespaces, which Codex's sandbox needs
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  macos:
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, macos-15-intel]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v4
        with:
          node-version: 24
      - name: Install as the README does, since some pinned versions have no wheel for Intel
        run: python3 -m venv .venv && .venv/bin/pip install -q --prefer-binary --editable '.[dev,postgres]'
      - run: scripts/install-agents
      - name: Test processes and reliability, but for what needs PostgreSQL or a mount namespace
        run: >-
          scripts/offline .venv/bin/pytest -q -n auto -k "not postgres and not small_disk"
          tests/capabilities/subagents/processes tests/capabilities/subagents/admission
          tests/reliability tests/storage/sql/engines/test_wake.py
