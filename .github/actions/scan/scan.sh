#!/usr/bin/env bash
# Runs `detonate scan` with the inputs of action.yml, fills the job's page, and exits as the scan did.
set -euo pipefail

work=$(mktemp -d "$RUNNER_TEMP/detonate.XXXXXX")
evidence=$work/evidence
reports=$work/reports

# Appends the words of $2 to the command. xargs understands quotes, and expands nothing.
add_words() {
  local words
  if ! xargs --no-run-if-empty env printf '%s\0' <<<"$2" >"$work/words"; then
    echo "::error title=detonate::The input '$1' has a quote that is not closed."
    exit 2
  fi
  mapfile -d '' words <"$work/words"
  command+=("${words[@]}")
}

binary=${INPUT_BINARY:-}
if [[ -z $binary ]]; then
  # From its own folder, so that the cargo settings of the repository under test do not apply.
  (cd "$GITHUB_ACTION_PATH/../../.." && cargo build --release --locked --target-dir "$RUNNER_TEMP/detonate-build")
  binary=$RUNNER_TEMP/detonate-build/release/detonate
fi

command=("$binary" scan --out "$evidence")
[[ -z ${INPUT_CONFIG:-} ]] || command+=("--config=$INPUT_CONFIG")
[[ -z ${INPUT_LIST:-} ]] || command+=("--list=$INPUT_LIST")
[[ -z ${INPUT_LOCK:-} ]] || command+=("--lock=$INPUT_LOCK")
[[ -z ${INPUT_POLICY:-} ]] || command+=("--policy=$INPUT_POLICY")
[[ -z ${INPUT_FAIL_ON:-} ]] || command+=("--fail-on=$INPUT_FAIL_ON")
add_words flags "${INPUT_FLAGS:-}"
[[ -z ${INPUT_SERVER:-} ]] || command+=("$INPUT_SERVER")
if [[ -n ${INPUT_ARGS:-} ]]; then
  command+=(--)
  add_words args "$INPUT_ARGS"
fi
# The job's variables hold its registry settings, and its PATH the Node and Python that it set up.
((EUID == 0)) || command=(sudo --preserve-env env "PATH=$PATH" "${command[@]}")

# detonate defuses workflow commands in a server's text. The runner is told to obey none as well.
token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
echo "::stop-commands::$token"
status=0
"${command[@]}" 2>&1 || status=$?
printf '\n::%s::\n' "$token"

case $status in
  0) meaning="Clean." ;;
  1) meaning="A finding, or behaviour that was not approved." ;;
  2) meaning="The inputs are wrong; the log says how." ;;
  3) meaning="The run is incomplete, so it proves nothing." ;;
  *) meaning="The scan could not run; the log says why." ;;
esac

# The evidence itself may hold secrets, so only what is derived from it is handed on.
shopt -s nullglob
folders=("$evidence"/)
# Many servers get a folder each. One server's holds its data, where it may have left any file or link.
[[ -L $evidence/latest ]] || folders+=("$evidence"/*/)
for folder in "${folders[@]}"; do
  for file in "$folder"{report.{html,json,md,sarif},index.html,summary.md,diff.md}; do
    [[ ! -f $file ]] || install -D -m 644 "$file" "$reports/${file#"$evidence"/}"
  done
done

# Code scanning ignores suppressions, and would open an alert for each accepted finding.
if [[ -f $reports/report.sarif ]]; then
  jq -ac '.runs[].results |= map(select(.suppressions == []))' "$reports/report.sarif" >"$work/open.sarif"
  install -m 644 "$work/open.sarif" "$reports/report.sarif"
fi

{
  printf '**detonate:** %s\n\n' "$meaning"
  if [[ -f $reports/summary.md ]]; then
    cat "$reports/summary.md"
  elif [[ -f $reports/report.json ]]; then
    "$binary" report "$evidence" --format markdown || echo "The summary could not be made."
  fi
  for file in "$reports"/{,*/}diff.md; do
    [[ ! -f $file ]] || { echo; cat "$file"; }
  done
} >"$work/page.md"
# GitHub drops a summary of over 1 MiB.
head -c 1000000 "$work/page.md" >>"$GITHUB_STEP_SUMMARY"

{
  echo "status=$status"
  echo "evidence=$evidence"
  [[ ! -d $reports ]] || echo "reports=$reports"
  [[ ! -f $reports/report.sarif ]] || echo "sarif=$reports/report.sarif"
} >>"$GITHUB_OUTPUT"

((status == 0)) || echo "::error title=detonate::$meaning"
exit "$status"
