#!/usr/bin/env bash
# Fills corpus/ from the tests' fixtures. Random bytes alone would seldom get past a format's first line.
set -euo pipefail
cd "$(dirname "$0")"
fixtures=../tests/fixtures
mkdir -p corpus/{btf,config,framing,lock,messages,trace}

find "$fixtures" -name '*.strace' -exec cat {} + | split -l 8 - corpus/trace/seed-
find "$fixtures" -name '*.lock' -exec cat {} + | awk '/^format/ { n++ } n { print > ("corpus/lock/seed-" n) }'
cp "$fixtures"/gate/configs/* corpus/config/
find "$fixtures" -name messages.jsonl -exec jq -r '(if .from == "server" then "" else ">" end) + .text' {} + |
  split -l 4 - corpus/messages/seed-
cp corpus/messages/seed-* corpus/framing/
# A header and no types.
printf '\x9f\xeb\x01\0\x18\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\0\0\0\0' >corpus/btf/seed
