"""Time the real window under Xvfb.

    window.py frames DSSD                                 layout, opening and idling, on 1,000 sample chats
                                                          (build it with --features frame-times)
    window.py estimate DSSD --model M --tokens 50 2000    the estimated speedup against Compare's

Needs Xvfb and xdotool.
"""

import argparse
import contextlib
import functools
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from common import run_json, spread

WIDTH, HEIGHT = 1200, 800
# Each asks for more than any limit that is tried.
PROMPTS = [
    "Write a long beginner's guide to Python in twenty chapters. Give each chapter three paragraphs and code.",
    "Write a detailed history of sailing ships in thirty sections, each of three paragraphs.",
    "List one hundred facts about the solar system, and explain each in three sentences.",
]


def wait_for(condition: Callable[[], object], pause: float) -> None:
    give_up = time.monotonic() + 900
    while not condition():
        if time.monotonic() > give_up:
            raise SystemExit("the window never got there")
        time.sleep(pause)


@contextlib.contextmanager
def running(command: list[str]) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def desktop() -> Iterator[Path]:
    """A display and an empty home. Xvfb keeps the screen's pixels in a file there."""
    with tempfile.TemporaryDirectory() as folder:
        screen = ["-screen", "0", f"{WIDTH}x{HEIGHT}x24", "-fbdir", folder]
        with running(["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset", *screen]) as server:
            assert server.stdout
            number = server.stdout.readline().strip()
            os.environ.update(DISPLAY=f":{number}", XDG_DATA_HOME=folder, DSSD_HOME=f"{folder}/dssd")
            yield Path(folder)


def shows_chats(folder: Path) -> bool:
    """Whether there is text where the list's fifth chat stands. Without chats that place is blank."""
    pixels = (folder / "Xvfb_screen0").read_bytes()[-4 * WIDTH * HEIGHT :]
    rows = (pixels[4 * WIDTH * y :][80:800:4] for y in range(270, 300))
    return any(max(row) - min(row) > 80 for row in rows)


def processor_seconds(process: subprocess.Popen) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def frames(args: argparse.Namespace) -> None:
    with desktop() as folder:
        print(json.dumps(run_json([args.dssd, "--time-frames", folder / "dssd"]), indent=1))
        openings = []
        for turn in range(args.rounds):
            wait_for(lambda: not shows_chats(folder), 0.1)
            start = time.perf_counter()
            with running([args.dssd, "--model", args.model]) as app:
                wait_for(lambda: shows_chats(folder), 0.01)
                openings.append(time.perf_counter() - start)
                if turn == 0:
                    time.sleep(20)
                    before = processor_seconds(app)
                    time.sleep(10)
                    print(f"processor time in ten idle seconds: {processor_seconds(app) - before:.2f} s")
        print("seconds until the chats are on screen:", spread(openings).replace("x", ""))


def last_answer(folder: Path) -> dict:
    chats = sorted((folder / "dssd/chats").glob("*.jsonl"))
    return (json.loads(chats[-1].read_text().splitlines()[-1]).get("answer") or {}) if chats else {}


def last_figure(folder: Path, name: str) -> float | None:
    return (last_answer(folder).get("figures") or {}).get(name)


def compare_one(args: argparse.Namespace, tokens: int, prompt: str) -> dict:
    with desktop() as folder:
        (folder / "dssd").mkdir()
        (folder / "dssd/settings.json").write_text(json.dumps({"max_tokens": tokens, "prompt": prompt}))
        with running([args.dssd, "--model", args.model]):
            focus = ["xdotool", "search", "--sync", "--onlyvisible", "--name", "dssd", "windowfocus", "--sync"]
            for key, figure in [("ctrl+Return", "estimated_speedup"), ("ctrl+k", "measured_speedup")]:
                subprocess.run([*focus, "sleep", "1"], check=True)
                subprocess.run(["xdotool", "key", key], check=True)
                wait_for(functools.partial(last_figure, folder, figure), 2)
            return last_answer(folder)


def estimate(args: argparse.Namespace) -> None:
    for tokens in args.tokens:
        ratios = []
        for turn in range(args.rounds):
            answer = compare_one(args, tokens, PROMPTS[turn % len(PROMPTS)])
            print(len(answer["tokens"]), "tokens:", json.dumps(answer["figures"]), flush=True)
            ratios.append(answer["figures"]["estimated_speedup"] / answer["figures"]["measured_speedup"])
        print(f"up to {tokens} tokens, the estimate over Compare's figure: {spread(ratios)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["frames", "estimate"])
    parser.add_argument("dssd")
    parser.add_argument("--model", default="SmolLM2-360M-Instruct")
    parser.add_argument("--tokens", type=int, nargs="+", default=[50, 2000])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    {"frames": frames, "estimate": estimate}[arguments.what](arguments)
