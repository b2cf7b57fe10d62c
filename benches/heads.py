"""Measure what exit heads do.

    heads.py DSSD exits --model M --prompts FILE    (the share and accuracy of exits at three levels)
    heads.py DSSD auto --model M --prompts FILE     (Auto with --heads over Auto with none, in turns)
    heads.py DSSD bursts --model M                  (drafts in a copied text, beside three busy processes)

Each line of FILE is a JSON object with `turns`, as Spec-Bench's are, or with `prompt`.
"""

import argparse
import multiprocessing
import random
import time
from pathlib import Path

from common import PROMPTS, Server, read_prompts, run_json, serve, spread

LEVELS = [0.6, 0.75, 0.9]
COPY = (
    "Repeat this text exactly, and write nothing else:\n\n"
    "The old lighthouse stood at the end of a narrow spit of land, where the wind never seemed to rest. "
    "Each evening the keeper climbed the ninety steps, trimmed the wick and polished the great lens. "
    "Ships passed far out in the dark, and none of their crews ever learned his name."
)


def reply_tokens(server: Server, prompt: str, max_tokens: int) -> list[dict]:
    request = {"messages": [{"role": "user", "content": prompt}], "max_tokens": max_tokens, "exits": True}
    return server.ask("/chat/completions", request)["choices"][0]["exits"]


def measure_exits(args: argparse.Namespace) -> None:
    for level in LEVELS:
        flags = ["--heads", args.heads, "--ungated", "--no-lookup", "--accuracy", level]
        with serve(args.dssd, "--model", args.model, *flags) as server:
            prompts = read_prompts(args.prompts)
            replies = [reply_tokens(server, prompt.text, args.max_tokens) for prompt in prompts]
        tokens = [token for reply in replies for token in reply]
        kept = sum(token["source"] == "head" for token in tokens)
        drafted = kept + sum(token["rejected"] is not None for token in tokens)
        print(f"level {level}: {kept / len(tokens):.1%} left early, at an accuracy of {kept / drafted:.3f}")


def measure_auto(args: argparse.Namespace) -> None:
    """Each reply has a process of its own, since one process can be a few percent faster than the next."""
    replies: dict[str, list[dict]] = {"none": [], args.heads: []}
    for number, prompt in enumerate(own.text for own in read_prompts(args.prompts)):
        for heads in list(replies)[:: -1 if number % 2 else 1]:
            flags = ["--model", args.model, "--heads", heads, "--max-tokens", args.max_tokens]
            replies[heads].append(run_json([args.dssd, "generate", "--json", *flags, "--", prompt])["stats"])
    for heads, stats in replies.items():
        totals = {key: sum(own[key] for own in stats) for key in ["decode_seconds", "probe_seconds", "rounds"]}
        print(heads, totals)
    pairs = zip(*replies.values(), strict=True)
    print(spread(without["decode_seconds"] / own["decode_seconds"] for without, own in pairs))


def work_in_bursts(seed: int) -> None:
    chance = random.Random(seed)
    while True:
        end = time.monotonic() + chance.uniform(0.01, 0.15)
        while time.monotonic() < end:
            pass
        time.sleep(chance.uniform(0.03, 0.4))


def measure_bursts(args: argparse.Namespace) -> None:
    for seed in range(3):
        multiprocessing.Process(target=work_in_bursts, args=[seed], daemon=True).start()
    for _ in range(8):
        tokens = run_json([args.dssd, "generate", "--json", "--model", args.model, COPY])["tokens"]
        drafted = sum(token["source"] != "full" for token in tokens)
        print(f"{drafted / len(tokens):.0%} of {len(tokens)} tokens were drafted", flush=True)


MEASURES = {"exits": measure_exits, "auto": measure_auto, "bursts": measure_bursts}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dssd")
    parser.add_argument("what", choices=MEASURES)
    parser.add_argument("--model", required=True)
    parser.add_argument("--heads", default="quick")
    parser.add_argument("--prompts", type=Path, default=PROMPTS)
    parser.add_argument("--max-tokens", type=int, default=64)
    arguments = parser.parse_args()
    MEASURES[arguments.what](arguments)
