# Copy this to .gitlab-ci.yml in the repository that holds your .mcp.json, and name your copy of the image.
# Approve the servers first:  sudo detonate scan --config .mcp.json --write-lock mcp-locks
mcp-servers:
  # A runner whose Docker or Kubernetes executor has `privileged = true`, on a machine that you can throw away.
  tags: [privileged]
  image:
    name: registry.example/detonate:v0.1.0
    entrypoint: [""]
  timeout: 30m
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      changes: [.mcp.json, detonate.toml, "mcp-locks/**/*"]
    # A server that is not pinned can change with no commit.
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - detonate doctor
    - detonate scan --config .mcp.json --lock mcp-locks --out mcp-scan
  artifacts:
    when: always
    paths: [mcp-scan/]
