"""Time two builds of dssd in turns: reading a prompt, decoding, loading, or beside a busy process.

    against_release.py NEW OLD prefill --model M [--tokens 1000]
    against_release.py NEW OLD decode --model M
    against_release.py NEW OLD question --model M                  (the time of one to the draft model)
    against_release.py NEW NEW load --model FOLDER --gguf FILE     (--precision q4 over the file's time)
    against_release.py NEW NEW busy --model M                      (two threads over one)

Each prints the first side's figure over the second's, as a median with its range.
"""

import argparse
import contextlib
import itertools
import os
import random
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from common import PROMPTS, Server, read_prompts, run_json, serve, spread

ASK = "Write a long story about a lighthouse keeper."
SLICE_SECONDS = 0.15
WARM_UP_TOKENS = 120


def generate(dssd: str, model: str, prompt: str, *flags: object) -> dict:
    return run_json([dssd, "generate", "--json", "--model", model, "--full", *flags, "--", prompt])


def sliced_seconds(servers: list[Server], request: dict) -> list[float]:
    """How long each server takes, while they get the machine in turns too short for its load to change."""
    used = [0.0] * len(servers)
    with ThreadPoolExecutor() as pool:
        try:
            for server in servers:
                os.kill(server.pid, signal.SIGSTOP)
            replies = [pool.submit(server.ask, "/completions", request) for server in servers]
            while waiting := [side for side, reply in enumerate(replies) if not reply.done()]:
                for side in waiting:
                    start = time.perf_counter()
                    os.kill(servers[side].pid, signal.SIGCONT)
                    wait([replies[side]], SLICE_SECONDS)
                    os.kill(servers[side].pid, signal.SIGSTOP)
                    used[side] += time.perf_counter() - start
        finally:
            for server in servers:
                os.kill(server.pid, signal.SIGCONT)
    for reply in replies:
        reply.result()
    return used


def prefill_rates(args: argparse.Namespace) -> list[list[float]]:
    with contextlib.ExitStack() as stack:
        flags = ["--model", args.model, "--full"]
        servers = [stack.enter_context(serve(dssd, *flags)) for dssd in (args.new, args.old)]

        def rates(tokens: int) -> list[float]:
            request = {"prompt": random.choices(range(1000, 20000), k=tokens), "max_tokens": 1}
            return [tokens / seconds for seconds in sliced_seconds(servers, request)]

        rates(WARM_UP_TOKENS)
        return [rates(args.tokens) for _ in range(args.rounds)]


def decode_rate(dssd: str, model: str, *flags: object) -> float:
    return generate(dssd, model, ASK, "--max-tokens", 192, *flags)["stats"]["tokens_per_second"]


def question_milliseconds(dssd: str, model: str, prompt: str) -> float:
    flags = ["--heads", "none", "--max-tokens", 128]
    reply = run_json([dssd, "generate", "--json", "--model", model, *flags, "--", prompt])
    return 1000 * reply["stats"]["probe_seconds"] / reply["draft_model"]["probes"]


def load_seconds(dssd: str, model: str, *flags: object) -> float:
    start = time.perf_counter()
    reply = generate(dssd, model, "Hi", "--max-tokens", 1, *flags)
    return time.perf_counter() - start - reply["stats"]["prefill_seconds"]


def in_turns(first: Callable[[], float], second: Callable[[], float], rounds: int) -> list[list[float]]:
    pairs = []
    for number in range(rounds):
        turn = -1 if number % 2 else 1
        pairs.append([side() for side in [first, second][::turn]][::turn])
    return pairs


def report(pairs: list[list[float]]) -> None:
    medians = " and ".join(f"{statistics.median(side):.2f}" for side in zip(*pairs, strict=True))
    print(f"{spread(a / b for a, b in pairs)}, from {medians}")


def main(args: argparse.Namespace) -> None:
    new, old, model = args.new, args.old, args.model
    for_new, for_old = itertools.tee(itertools.cycle(prompt.text for prompt in read_prompts(PROMPTS)))
    sides = {
        "decode": (lambda: decode_rate(new, model), lambda: decode_rate(old, model)),
        "question": (
            lambda: question_milliseconds(new, model, next(for_new)),
            lambda: question_milliseconds(old, model, next(for_old)),
        ),
        "load": (lambda: load_seconds(new, model, "--precision", "q4"), lambda: load_seconds(old, args.gguf)),
        "busy": (lambda: decode_rate(new, model, "--threads", 2), lambda: decode_rate(old, model, "--threads", 1)),
    }
    with subprocess.Popen([sys.executable, "-c", f"while {args.what == 'busy'}: pass"]) as neighbour:
        try:
            report(prefill_rates(args) if args.what == "prefill" else in_turns(*sides[args.what], args.rounds))
        finally:
            neighbour.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("new")
    parser.add_argument("old")
    parser.add_argument("what", choices=["prefill", "decode", "question", "load", "busy"])
    parser.add_argument("--model", required=True)
    parser.add_argument("--gguf")
    parser.add_argument("--tokens", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    main(parser.parse_args())
