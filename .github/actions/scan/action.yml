name: detonate scan
description: Run an MCP server in a sandbox, and fail on a finding or on behaviour that was not approved

inputs:
  server:
    description: The server, such as npm:NAME@VERSION. Give this, `config` or `list`
  args:
    description: The server's arguments, quoted as in a shell. Nothing is expanded
  config:
    description: An MCP client's config, whose servers are all scanned
  list:
    description: A file with one server on each line
  lock:
    description: The approved behaviour. With `config` or `list`, a folder of locks
  policy:
    description: A policy file. Its variables, mounts and allowed hosts apply too
  fail-on:
    description: The least severity that fails the job. The default is the policy's, or else high
  flags:
    description: Further flags of `detonate scan`, quoted as in a shell
  binary:
    description: The path of a detonate binary. Without one, the action builds its own version
  upload-sarif:
    description: Whether to send the findings to code scanning, which needs the permission security-events
    default: "false"
  artifact:
    description: The name under which the reports are kept. Empty keeps none
    default: detonate-reports

outputs:
  status:
    description: 0 clean, 1 findings or new behaviour, 2 wrong usage, 3 incomplete, 4 could not run
    value: ${{ steps.scan.outputs.status }}
  reports:
    description: A folder with the reports, and no raw evidence
    value: ${{ steps.scan.outputs.reports }}
  sarif:
    description: The SARIF file, if one was written
    value: ${{ steps.scan.outputs.sarif }}
  evidence:
    description: The evidence folder, which may hold secrets
    value: ${{ steps.scan.outputs.evidence }}

runs:
  using: composite
  steps:
    - id: scan
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/scan.sh"
      env:
        INPUT_SERVER: ${{ inputs.server }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_LIST: ${{ inputs.list }}
        INPUT_LOCK: ${{ inputs.lock }}
        INPUT_POLICY: ${{ inputs.policy }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_FLAGS: ${{ inputs.flags }}
        INPUT_BINARY: ${{ inputs.binary }}
    - if: ${{ !cancelled() && inputs.artifact != '' && steps.scan.outputs.reports != '' }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.scan.outputs.reports }}
    - if: ${{ !cancelled() && inputs.upload-sarif == 'true' && steps.scan.outputs.sarif != '' }}
      uses: github/codeql-action/upload-sarif@v4
      with:
        sarif_file: ${{ steps.scan.outputs.sarif }}
