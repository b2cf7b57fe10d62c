"""Time two builds of dssd in turns: reading a prompt, decoding, loading, or beside a busy process.

    against_release.py NEW OLD prefill --model M [--tokens 1000]
    against_release.py NEW OLD decode --model M
    against_release.py NEW NEW load --model FOLDER --gguf FILE     (--precision q4 over the file's time)
    against_release.py NEW NEW busy --model M                      (two threads over one)

Each prints the first side's figure over the second's, as a median with its range.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

from common import ROOT, run_json, spread

ASK = "Write a long story about a lighthouse keeper."


def generate(dssd: str, model: str, prompt: str, *flags: object) -> dict:
    return run_json([dssd, "generate", "--json", "--model", model, "--full", *flags, "--", prompt])


def prefill_rate(dssd: str, args: argparse.Namespace) -> float:
    # The project's own manual has about 3.3 characters to a token.
    text = "".join(path.read_text(encoding="utf-8") for path in sorted(ROOT.glob("docs/[h-m]*.md")))
    reply = generate(dssd, args.model, text[: round(3.3 * args.tokens)], "--max-tokens", 1)
    return len(reply["prompt_ids"]) / reply["stats"]["prefill_seconds"]


def decode_rate(dssd: str, model: str, *flags: object) -> float:
    return generate(dssd, model, ASK, "--max-tokens", 192, *flags)["stats"]["tokens_per_second"]


def load_seconds(dssd: str, model: str, *flags: object) -> float:
    start = time.perf_counter()
    reply = generate(dssd, model, "Hi", "--max-tokens", 1, *flags)
    return time.perf_counter() - start - reply["stats"]["prefill_seconds"]


def in_turns(first: Callable[[], float], second: Callable[[], float], rounds: int) -> None:
    pairs = []
    for number in range(rounds):
        turn = -1 if number % 2 else 1
        pairs.append([side() for side in [first, second][::turn]][::turn])
    medians = " and ".join(f"{statistics.median(side):.2f}" for side in zip(*pairs, strict=True))
    print(f"{spread(a / b for a, b in pairs)}, from {medians}")


def main(args: argparse.Namespace) -> None:
    new, old, model = args.new, args.old, args.model
    sides = {
        "prefill": (lambda: prefill_rate(new, args), lambda: prefill_rate(old, args)),
        "decode": (lambda: decode_rate(new, model), lambda: decode_rate(old, model)),
        "load": (lambda: load_seconds(new, model, "--precision", "q4"), lambda: load_seconds(old, args.gguf)),
        "busy": (lambda: decode_rate(new, model, "--threads", 2), lambda: decode_rate(old, model, "--threads", 1)),
    }
    with subprocess.Popen([sys.executable, "-c", f"while {args.what == 'busy'}: pass"]) as neighbour:
        try:
            in_turns(*sides[args.what], args.rounds)
        finally:
            neighbour.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("new")
    parser.add_argument("old")
    parser.add_argument("what", choices=["prefill", "decode", "load", "busy"])
    parser.add_argument("--model", required=True)
    parser.add_argument("--gguf")
    parser.add_argument("--tokens", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    main(parser.parse_args())
