#!/usr/bin/env bash
# Makes docs/run.gif: times a real comparison, and films the window replaying it at that pace, so that
# filming takes no time from the run. Needs Xvfb, xdotool, ImageMagick and gifsicle.
#
#     docs/record_window.sh target/release/dssd SmolLM3-3B-Q4_K_M.gguf
set -euo pipefail
dssd="$1" model="$2" work="$(mktemp -d)"
trap 'kill $(jobs -pr); wait; rm -r "$work"' EXIT
export XDG_DATA_HOME="$work" DSSD_HOME="$work"

prompt="A shop sells pens at 3 euros each. What do 14 pens cost, and what change is left from 50 euros? Show your steps."
# The paper's method, under which the inner heads draft whenever they are sure enough.
flags=(--model "$model" --ungated --no-lookup --accuracy 0.85)
"$dssd" compare "$prompt" "${flags[@]}" --max-tokens 200 --record "$work/run.json"
Xvfb -displayfd 3 -screen 0 1200x800x24 -nolisten tcp -fbdir "$work" 3>"$work/display" &
sleep 2
DISPLAY=":$(cat "$work/display")"
export DISPLAY
"$dssd" --model "$model" --replay "$work/run.json" &
xdotool search --sync --onlyvisible --name dssd windowmove 0 0 windowfocus --sync
sleep 20
xdotool mousemove 120 300 key ctrl+k
start=$(date +%s%N)
for frame in $(seq -w 110); do
    cp "$work/Xvfb_screen0" "$work/$frame.xwd"
    while (($(date +%s%N) < start + 10#$frame * 120000000)); do sleep 0.005; done
done
# One frame at a time, since all of them in full colour are more than ImageMagick allows itself.
for frame in "$work"/*.xwd; do convert "$frame" +dither "${frame%.xwd}.gif"; done
gifsicle --optimize=3 --colors 256 --loopcount --delay 12 "$work"/*.gif --delay 300 "$work/110.gif" \
    --output "$(dirname "$0")/run.gif"
