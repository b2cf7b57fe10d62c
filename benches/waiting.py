"""Time the first token of a chat about a document of about 1,000 tokens, in the real window under Xvfb.

    waiting.py DSSD [--model M] [--precision P] [--rounds N]

Each wait is the one that the window records, from sending the message. Needs Xvfb and xdotool.
"""

import argparse
import contextlib
import itertools
import json
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from common import ROOT, spread
from window import desktop, processor_seconds, running, wait_for

DOCUMENT = (ROOT / "docs/method.md").read_text()[:4300]
QUESTION = "What is this document about, and who would need to read it? "
# Places in a window of 1200 x 800.
ATTACH_BUTTON, FIRST_REPLY = (381, 763), (372, 214)
CHAT_ROWS = [(100, 104), (100, 150)]


def xdotool(*arguments: object) -> None:
    subprocess.run(["xdotool", *map(str, arguments)], check=True)


def click(place: tuple[int, int]) -> None:
    xdotool("mousemove", *place, "sleep", 0.2, "click", 1, "sleep", 0.4)


def type_slowly(text: str, seconds: float) -> None:
    start = time.monotonic()
    for count, letter in enumerate(text, 1):
        xdotool("type", letter)
        time.sleep(max(0, start + seconds * count / len(text) - time.monotonic()))


class Window:
    def __init__(self, folder: Path, process: subprocess.Popen) -> None:
        self.folder, self.process = folder, process

    def settle(self) -> None:
        """Waits until it uses no processor time."""

        def is_idle() -> bool:
            before = processor_seconds(self.process)
            time.sleep(2)
            return processor_seconds(self.process) - before < 0.05

        wait_for(is_idle, 0)

    def type_until_read(self) -> float:
        """Types until the window no longer keeps a core busy. Returns the seconds that took."""
        start = time.monotonic()
        for first in itertools.cycle(range(0, len(QUESTION), 2)):
            before = processor_seconds(self.process)
            type_slowly(QUESTION[first : first + 2], 1.5)
            if processor_seconds(self.process) - before < 1.5:
                break
        return time.monotonic() - start

    def attach_in_new_chat(self, text: str) -> None:
        xdotool("key", "ctrl+n")
        self.settle()
        (self.folder / "document.md").write_text(text)
        click(ATTACH_BUTTON)

    def answers(self) -> list[dict]:
        """Those that have ended, with the newest last."""
        chats = sorted((self.folder / "dssd/chats").glob("*.jsonl"), key=lambda chat: chat.stat().st_mtime)
        turns = [json.loads(line) for chat in chats for line in chat.read_text().splitlines()[1:]]
        return [turn["answer"] for turn in turns if turn["answer"] and turn["answer"]["figures"]]

    def send(self, text: str) -> float:
        """Types at once, which leaves no time to read ahead. Returns the seconds to the first token."""
        before = len(self.answers())
        xdotool("key", "ctrl+1", "sleep", 0.3)
        xdotool("type", "--delay", 1, text)
        xdotool("key", "Return")
        wait_for(lambda: len(self.answers()) > before, 1)
        self.settle()
        answer = self.answers()[-1]
        seconds = answer["figures"]["first_token_seconds"]
        print(f"{seconds:6.2f} s, for a prompt of {answer['setup']['prompt_tokens']} tokens", flush=True)
        return seconds


@contextlib.contextmanager
def opened(folder: Path, args: argparse.Namespace) -> Iterator[Window]:
    with running([args.dssd, "--model", args.model, "--precision", args.precision]) as process:
        xdotool("search", "--sync", "--onlyvisible", "--name", "dssd", "windowfocus", "--sync")
        window = Window(folder, process)
        window.settle()
        yield window


def prepare(folder: Path) -> None:
    """With no desktop portal, the file dialog is zenity's. This one always picks the document."""
    (folder / "dssd").mkdir()
    settings = {"max_tokens": 24, "has_closed_recommendation": True}
    (folder / "dssd/settings.json").write_text(json.dumps(settings))
    (folder / "zenity").write_text(f"#!/bin/sh\necho '{folder}/document.md'\n")
    (folder / "zenity").chmod(0o755)
    os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"


def one_round(args: argparse.Namespace) -> dict[str, float]:
    waits = {}
    with desktop() as folder:
        prepare(folder)
        with opened(folder, args) as window:
            window.attach_in_new_chat(DOCUMENT)
            first = waits["the first question"] = window.send(QUESTION)
            waits["a follow-up"] = window.send("Say that more briefly.")

            before = processor_seconds(window.process)
            click(FIRST_REPLY)
            window.settle()
            print(f"inspecting took {processor_seconds(window.process) - before:.1f} s of processor time")
            waits["after inspecting an earlier reply"] = window.send("Name one of its terms.")

            xdotool("key", "ctrl+n")
            window.send("Why is the sky blue?")
            click(CHAT_ROWS[1])
            waits["after another chat"] = window.send("Name another of its terms.")
        with opened(folder, args) as window:
            click(CHAT_ROWS[0])
            waits["after a restart"] = window.send("Give it a title.")

            # These are as long as the first document, but no cache holds their starts.
            window.attach_in_new_chat("\n".join(reversed(DOCUMENT.splitlines())))
            type_slowly(QUESTION, first)
            waits["after typing for as long as the first wait"] = window.send("Be brief.")
            window.attach_in_new_chat("\n".join(sorted(DOCUMENT.splitlines())))
            waits["reading the attachment while typing"] = window.type_until_read()
            waits["after typing until it is read"] = window.send("Be brief.")
    return waits


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dssd")
    parser.add_argument("--model", default="SmolLM3-3B")
    parser.add_argument("--precision", default="native")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    rounds = [one_round(arguments) for _ in range(arguments.rounds)]
    for name in rounds[0]:
        seconds = spread(waits[name] for waits in rounds).replace("x", " s")
        print(f"{name}: {seconds}, which is {spread(own[name] / own['the first question'] for own in rounds)}")
