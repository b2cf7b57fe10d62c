#!/usr/bin/env bash
# A short reply, a comparison and a training with a built program, on any platform.
set -euo pipefail
program="$1"
DSSD_HOME="$(mktemp -d)"
export DSSD_HOME
trap 'rm -r "$DSSD_HOME"' EXIT

model=(--model tests/fixtures/tiny-llama3)
"$program" generate Hello "${model[@]}" --max-tokens 8
"$program" train "${model[@]}" --minutes 0.1 --out "$DSSD_HOME/trained"
"$program" calibrate "${model[@]}" --minutes 0.05 --out "$DSSD_HOME/calibrated"
# It fails unless early exit gives the full model's reply.
"$program" compare Hello "${model[@]}" --ungated --accuracy 0.6 --heads tests/fixtures/tiny-llama3/heads
