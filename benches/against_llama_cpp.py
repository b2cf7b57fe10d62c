"""Time dssd's full model, dssd on Auto and llama.cpp in turns, on the same file, prompts and threads.

    against_llama_cpp.py DSSD MODEL FILE.gguf [--rounds N] [--limit N] [--threads N] [--max-tokens N]
                         [--prompts FILE.jsonl] [--draft SMALL.gguf]

MODEL may be that same file. Make it with llama_cpp_peer.py, which also says what to install.
"""

import argparse
import operator
import os
import statistics
import sys
import tempfile
from pathlib import Path

from common import PROMPTS, ROOT, run_json, spread

RATES = ["tokens_per_second", "prefill_tokens_per_second"]


def one_round(args: argparse.Namespace, prompts: Path, ours_first: bool) -> dict[str, dict]:
    shared = ["--max-tokens", args.max_tokens, "--threads", args.threads]
    ours = [args.dssd, "compare", "--accuracy", "auto", "--json", "--model", args.model, "--prompts", prompts]
    theirs = [sys.executable, ROOT / "benches/llama_cpp_peer.py", "time", args.gguf, prompts]
    turns = [("ours", ours), ("theirs", theirs)]
    if args.draft:
        turns.append(("drafted", [*theirs, "--draft", args.draft]))
    if not ours_first:
        turns.reverse()
    return {side: run_json([*command, *shared]) for side, command in turns}


def main(args: argparse.Namespace) -> None:
    lines = args.prompts.read_text(encoding="utf-8").splitlines()
    rounds = []
    with tempfile.TemporaryDirectory() as folder:
        prompts = Path(folder) / "prompts.jsonl"
        for number in range(args.rounds):
            # Short turns keep the two sides close in time; each round takes the next prompts.
            chosen = [lines[(number * args.limit + offset) % len(lines)] for offset in range(args.limit)]
            prompts.write_text("\n".join(chosen), encoding="utf-8")
            rounds.append(one_round(args, prompts, ours_first=number % 2 == 0))
    for rate in RATES:
        pairs = [(sides["ours"]["full"][rate], sides["theirs"][rate]) for sides in rounds]
        medians = [statistics.median(side) for side in zip(*pairs, strict=True)]
        ratios = spread(ours / theirs for ours, theirs in pairs)
        print(f"{rate}: dssd {medians[0]:.1f}, llama.cpp {medians[1]:.1f}, {ratios}")
    print(f"Auto over dssd's full model: {spread(sides['ours']['speedup'] for sides in rounds)}")
    auto = [sides["ours"]["early_exit"]["tokens_per_second"] for sides in rounds]
    plain = [sides["theirs"]["tokens_per_second"] for sides in rounds]
    print(f"Auto over llama.cpp: {spread(map(operator.truediv, auto, plain))}")
    if args.draft:
        drafted = [sides["drafted"]["tokens_per_second"] for sides in rounds]
        print(f"llama.cpp's own draft model, over none: {spread(map(operator.truediv, drafted, plain))}")
        print(f"Auto over llama.cpp with its draft model: {spread(map(operator.truediv, auto, drafted))}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dssd")
    parser.add_argument("model")
    parser.add_argument("gguf")
    parser.add_argument("--prompts", type=Path, default=PROMPTS)
    parser.add_argument("--draft", help="also time llama.cpp with this draft model")
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--limit", type=int, default=2, help="prompts in each round")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--max-tokens", type=int, default=128)
    main(parser.parse_args())
