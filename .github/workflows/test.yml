name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    # The test task installs Debian's packages by name. Tracing needs the host's cgroups and PIDs.
    container:
      image: rust:1.95-bookworm
      options: >-
        --privileged --pid host --cgroupns host
        --volume /sys/fs/cgroup:/sys/fs/cgroup --volume /var/tmp:/tmp
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 20
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      # The image has Rust's minimal profile.
      - run: rustup component add clippy rustfmt
      - run: .ci/run

  action:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/scan
        with:
          server: npm:@modelcontextprotocol/server-filesystem@2026.8.31
          args: /sandbox-data
          flags: --sandbox native
