#!/usr/bin/env bash
# Makes docs/run.gif: times a real comparison, and films the window replaying it at that pace, so that
# filming takes no time from the run. Needs Xvfb, xdotool and ImageMagick.
#
#     docs/record_window.sh target/release/dssd
set -euo pipefail
dssd="$1" work="$(mktemp -d)"
trap 'kill $(jobs -pr); wait; rm -r "$work"' EXIT
export XDG_DATA_HOME="$work" DSSD_HOME="$work"

"$dssd" compare "How does a bicycle stay upright while it is moving?" --max-tokens 80 --record "$work/run.json"
Xvfb -displayfd 3 -screen 0 1200x760x24 -nolisten tcp -fbdir "$work" 3>"$work/display" &
sleep 2
DISPLAY=":$(cat "$work/display")"
export DISPLAY
"$dssd" --replay "$work/run.json" &
xdotool search --sync --onlyvisible --name dssd windowmove 0 0
sleep 8
# Compare, and then Race.
xdotool mousemove 108 282 click 1 sleep 0.5 mousemove 1050 542 sleep 0.5 click 1 sleep 0.1 mousemove 150 740
for frame in $(seq -w 40); do
    cp "$work/Xvfb_screen0" "$work/$frame.xwd" &
    sleep 0.1
done
convert -delay 10 "$work"/*.xwd -delay 300 "$work/40.xwd" +dither -layers Optimize "$(dirname "$0")/run.gif"
