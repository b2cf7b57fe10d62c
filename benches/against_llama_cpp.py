"""Time dssd's full model, dssd on Auto and llama.cpp in turns, on the same file, prompts and threads.

    against_llama_cpp.py DSSD MODEL FILE.gguf [--rounds N] [--limit N] [--threads N] [--max-tokens N]

MODEL may be that same file. Make it with llama_cpp_peer.py, which also says what to install.
"""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

from common import PROMPTS, ROOT, run_json, spread

RATES = ["tokens_per_second", "prefill_tokens_per_second"]


def one_round(args: argparse.Namespace, prompts: Path, ours_first: bool) -> tuple[dict, dict]:
    shared = ["--max-tokens", args.max_tokens, "--threads", args.threads]
    ours = [args.dssd, "compare", "--accuracy", "auto", "--json", "--model", args.model, "--prompts", prompts]
    theirs = [sys.executable, ROOT / "benches/llama_cpp_peer.py", "time", args.gguf, prompts]
    turn = 1 if ours_first else -1
    our_rates, their_rates = [run_json([*command, *shared]) for command in [ours, theirs][::turn]][::turn]
    return our_rates, their_rates


def main(args: argparse.Namespace) -> None:
    lines = PROMPTS.read_text(encoding="utf-8").splitlines()
    rounds = []
    with tempfile.TemporaryDirectory() as folder:
        prompts = Path(folder) / "prompts.jsonl"
        for number in range(args.rounds):
            # Short turns keep the two sides close in time; each round takes the next prompts.
            chosen = [lines[(number * args.limit + offset) % len(lines)] for offset in range(args.limit)]
            prompts.write_text("\n".join(chosen), encoding="utf-8")
            rounds.append(one_round(args, prompts, ours_first=number % 2 == 0))
    for rate in RATES:
        pairs = [(ours["full"][rate], theirs[rate]) for ours, theirs in rounds]
        medians = [statistics.median(side) for side in zip(*pairs, strict=True)]
        ratios = spread(ours / theirs for ours, theirs in pairs)
        print(f"{rate}: dssd {medians[0]:.1f}, llama.cpp {medians[1]:.1f}, {ratios}")
    print(f"Auto over dssd's full model: {spread(ours['speedup'] for ours, _ in rounds)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dssd")
    parser.add_argument("model")
    parser.add_argument("gguf")
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--limit", type=int, default=2, help="prompts in each round")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--max-tokens", type=int, default=128)
    main(parser.parse_args())
