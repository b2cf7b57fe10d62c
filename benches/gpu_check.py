"""Everything that should be run on a machine with a GPU, from the repository's root.

    gpu_check.py DSSD [--model M] [--shapes qwen3-0.6b llama3-8b] [--skip sanitizer pytorch]

It checks the kernels, the fixtures' replies and early exit, repeats the first under compute-sanitizer,
and times synthetic weights beside PyTorch. With --model it also times early exit on real weights.
Needs: compute-sanitizer and PyTorch, unless they are skipped, and 17 GB of temporary disk.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from common import PROMPTS, ROOT, run_json

FIXTURES = ROOT / "tests/fixtures"
# Where transformers' best two logits are closer than this, either token is right.
TIE = 0.05


def check_replies(dssd: str, name: str) -> None:
    model = ["--model", FIXTURES / name, "--heads", FIXTURES / name / "heads", "--device", "cuda"]
    for case in json.loads((FIXTURES / name / "expected.json").read_text(encoding="utf-8")):
        command = [dssd, "generate", "--json", "--thinking", *model, "--max-tokens", len(case["gaps"])]
        full = run_json([*command, "--full", "--", case["prompt"]])
        early = run_json([*command, "--ungated", "--accuracy", 0.6, "--", case["prompt"]])
        ids, early_ids = ([token["id"] for token in reply["tokens"]] for reply in (full, early))
        parted = [step for step in range(len(case["gaps"])) if ids[step:][:1] != case["ids"][step:][:1]]
        if parted and case["gaps"][parted[0]] >= TIE:
            raise SystemExit(f"{name} parts from transformers at step {parted[0]} of {case['prompt']!r}")
        if ids != early_ids:
            raise SystemExit(f"{name}: early exit differs from the full model on {case['prompt']!r}")
    print(f"{name}: replies follow transformers, and early exit is identical")


def time_shape(args: argparse.Namespace, shape: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "synthetic.gguf"
        run_json([args.dssd, "synthetic", shape, "--out", path, "--json"])
        for _ in range(args.rounds):
            ours = run_json([args.dssd, "bench", "--model", path, "--device", "cuda", "--json"])
            rate, share = ours["steps_per_second"]["median"], ours["bandwidth_share"]["median"]
            line = f"{shape}: {rate:.0f} steps/s, {share:.0%} of bandwidth"
            line += f", four rows cost {ours['row_costs'][3]['median']:.2f}"
            if "pytorch" not in args.skip:
                theirs = run_json([sys.executable, ROOT / "benches/pytorch_peer.py", shape])
                line += f", {rate / theirs['steps_per_second']:.2f}x PyTorch"
            print(line)


def main(args: argparse.Namespace) -> None:
    subprocess.run([args.dssd, "check"], check=True)
    for name in ["tiny-llama3", "tiny-qwen3"]:
        check_replies(args.dssd, name)
    if "sanitizer" not in args.skip:
        for tool in ["memcheck", "racecheck", "synccheck"]:
            sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
            subprocess.run([*sanitizer, args.dssd, "check"], check=True)
    for shape in args.shapes:
        time_shape(args, shape)
    if args.model:
        flags = f"compare --device cuda --accuracy auto --max-tokens 128 --repeats {args.rounds}".split()
        subprocess.run([args.dssd, *flags, "--model", args.model, "--prompts", PROMPTS], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dssd")
    parser.add_argument("--model", help="a real model with heads, such as SmolLM2-360M-Instruct")
    parser.add_argument("--shapes", nargs="*", default=["qwen3-0.6b", "llama3-8b"])
    parser.add_argument("--skip", nargs="*", default=[], choices=["sanitizer", "pytorch"])
    parser.add_argument("--rounds", type=int, default=3)
    main(parser.parse_args())
