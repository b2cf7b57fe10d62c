"""Time dssd's full model and llama.cpp in turns, on the same prompts and threads.

    against_llama_cpp.py DSSD MODEL FILE.gguf [--rounds N] [--limit N] [--threads N]

Make the GGUF file with llama_cpp_peer.py, which also says what to install.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
RATES = ["tokens_per_second", "prefill_tokens_per_second"]


def run(command: list[object]) -> dict:
    return json.loads(subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout)


def one_round(args: argparse.Namespace, prompts: Path, ours_first: bool) -> tuple[dict, dict]:
    shared = ["--max-tokens", 128, "--threads", args.threads]
    ours = [args.dssd, "compare", "--full", "--json", "--model", args.model, "--prompts", prompts, *shared]
    theirs = [sys.executable, HERE / "llama_cpp_peer.py", "time", args.gguf, prompts, *shared]
    if ours_first:
        return run(ours)["full"], run(theirs)
    their_rates = run(theirs)
    return run(ours)["full"], their_rates


def main(args: argparse.Namespace) -> None:
    lines = (HERE.parent / "assets/prompts.jsonl").read_text(encoding="utf-8").splitlines()
    rounds = []
    with tempfile.TemporaryDirectory() as folder:
        prompts = Path(folder) / "prompts.jsonl"
        for number in range(args.rounds):
            # Short turns keep the two sides close in time; each round takes the next prompts.
            chosen = [lines[(number * args.limit + offset) % len(lines)] for offset in range(args.limit)]
            prompts.write_text("\n".join(chosen), encoding="utf-8")
            rounds.append(one_round(args, prompts, ours_first=number % 2 == 0))
    for rate in RATES:
        ours, theirs = (statistics.median(pair[side][rate] for pair in rounds) for side in (0, 1))
        ratios = sorted(pair[0][rate] / pair[1][rate] for pair in rounds)
        spread = f"{statistics.median(ratios):.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        print(f"{rate}: dssd {ours:.1f}, llama.cpp {theirs:.1f}, {spread}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dssd")
    parser.add_argument("model")
    parser.add_argument("gguf")
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--limit", type=int, default=2, help="prompts in each round")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    main(parser.parse_args())
