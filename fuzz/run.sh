#!/usr/bin/env bash
# Fuzzes each parser, or those that are named, for ten minutes. It needs cargo-fuzz.
# An input fails if it panics, takes over 20 seconds or needs over 1 GB. It is kept in fuzz/artifacts.
set -euo pipefail
cd "$(dirname "$0")/.."

declare -A samples=(
    [prompts]=prompts-sample.txt [saved-run]=saved-run-v2.json [recording]=recording-v1.json
    [profile]=profile-v1.json [chat]=chat-v1.jsonl [harvest]=harvest-v1.bin
    [heads]=heads-v1/heads.safetensors [gguf]=gguf/tiny-qwen2.gguf
)
[ $# -gt 0 ] || set -- "${!samples[@]}"
for parser in "$@"; do
    mkdir -p "fuzz/corpus/$parser" fuzz/artifacts
    cp "tests/fixtures/${samples[$parser]}" "fuzz/corpus/$parser/sample"
    DSSD_PARSER=$parser cargo fuzz run --dev --sanitizer none parsers "fuzz/corpus/$parser" -- \
        -max_total_time="${FUZZ_SECONDS:-600}" -timeout=20 -rss_limit_mb=1024 -malloc_limit_mb=1024 \
        -artifact_prefix="fuzz/artifacts/$parser-"
done
