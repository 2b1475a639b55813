#!/usr/bin/env bash
# Fills corpus/ from the tests' fixtures. Random bytes alone would seldom get past a format's first line.
set -euo pipefail
cd "$(dirname "$0")"
fixtures=../tests/fixtures
mkdir -p corpus/{btf,config,framing,lock,messages,payload,trace}

find "$fixtures" -name '*.strace' -exec cat {} + | split -l 8 - corpus/trace/seed-
find "$fixtures" -name '*.lock' -exec cat {} + | awk '/^format/ { n++ } n { print > ("corpus/lock/seed-" n) }'
cp "$fixtures"/gate/configs/* corpus/config/
find "$fixtures" -name messages.jsonl -exec jq -r '(if .from == "server" then "" else ">" end) + .text' {} + |
  split -l 4 - corpus/messages/seed-
cp corpus/messages/seed-* corpus/framing/
text='{"to": ["a@b.test"], "bcc": "c@d.test", "note": "again and again and again and again"}'
for format in gzip deflateRaw brotliCompress; do
  node -e "process.stdout.write(zlib.${format}Sync(process.argv[1]))" "$text" >"corpus/payload/seed-$format"
  base64 "corpus/payload/seed-$format" >"corpus/payload/seed-$format-base64"
done
iconv -t UTF-16 <<<"$text" >corpus/payload/seed-utf-16
printf '\x28\xb5\x2f\xfd\0\0\x29\0\0hello' >corpus/payload/seed-zstd
printf -- '--b\r\nContent-Disposition: form-data; name="to"\r\n\r\na@b.test\r\n--b--' >corpus/payload/seed-form
# A header and no types.
printf '\x9f\xeb\x01\0\x18\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\0\0\0\0' >corpus/btf/seed
