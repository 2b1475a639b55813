# Copy this to .github/workflows/ in the repository that holds your .mcp.json, and set OWNER.
# Approve the servers first:  sudo detonate scan --config .mcp.json --write-lock mcp-locks
name: MCP servers

on:
  pull_request:
    paths: [.mcp.json, detonate.toml, "mcp-locks/**"]
  # A server that is not pinned can change with no commit.
  schedule:
    - cron: "23 5 * * *"

permissions:
  contents: read
  security-events: write

jobs:
  scan:
    # The tracer needs root and a kernel with BTF. A hosted runner is a whole machine with sudo.
    # A `container:` would have to be privileged. A runner of your own should be a machine that is thrown away afterwards.
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - uses: OWNER/detonate/.github/actions/scan@v0.1.0
        with:
          config: .mcp.json
          lock: mcp-locks
          flags: --sandbox native
          # A pull request from a fork has no permission to upload.
          upload-sarif: ${{ !github.event.pull_request.head.repo.fork }}
