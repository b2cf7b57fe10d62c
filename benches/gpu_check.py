"""Everything that should be run on a machine with a GPU, in under ten minutes and with no network.

    gpu_check.py DSSD [--model FOLDER_OR_GGUF] [--shapes qwen3-0.6b llama3-8b] [--skip sanitizer pytorch]

It checks the kernels and the fixtures' replies, times synthetic weights in bf16 and Q4_K_M beside
PyTorch, and last repeats the check under compute-sanitizer. With --model it also compares real replies
with the CPU's, and times early exit. A step that fails is reported, and the others still run.
Needs: compute-sanitizer and PyTorch, unless they are skipped, and 17 GB of temporary disk.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from common import PROMPTS, ROOT

FIXTURES = ROOT / "tests/fixtures"
# Where transformers' best two logits are closer than this, either token is right.
TIE = 0.05
DEADLINE = time.monotonic() + 570


class Failed(Exception):
    pass


def run(command: list) -> str:
    left = max(DEADLINE - time.monotonic(), 1)
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=left, check=False)
    if done.returncode:
        raise Failed(done.stdout + done.stderr)
    return done.stdout


def run_json(command: list) -> dict:
    return json.loads(run(command))


def check_replies(dssd: str, name: str) -> str:
    model = ["--model", FIXTURES / name, "--heads", FIXTURES / name / "heads", "--device", "cuda"]
    for case in json.loads((FIXTURES / name / "expected.json").read_text(encoding="utf-8")):
        command = [dssd, "generate", "--json", "--thinking", *model, "--max-tokens", len(case["gaps"])]
        full = run_json([*command, "--full", "--", case["prompt"]])
        early = run_json([*command, "--ungated", "--accuracy", 0.6, "--", case["prompt"]])
        ids, early_ids = ([token["id"] for token in reply["tokens"]] for reply in (full, early))
        parted = [step for step in range(len(case["gaps"])) if ids[step:][:1] != case["ids"][step:][:1]]
        if parted and case["gaps"][parted[0]] >= TIE:
            raise Failed(f"{name} parts from transformers at step {parted[0]} of {case['prompt']!r}")
        if ids != early_ids:
            raise Failed(f"{name}: early exit differs from the full model on {case['prompt']!r}")
    return "they follow transformers, and early exit is identical"


def time_shape(args: argparse.Namespace, shape: str, kind: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "synthetic.gguf"
        run([args.dssd, "synthetic", shape, "--type", kind, "--out", path])
        model = ["--model", path, "--device", "cuda", "--json"]
        bench = run_json([args.dssd, "bench", *model])
        # The synthetic tokenizer has a token for each byte.
        sampling = ["--temperature", 1, "--top-k", 40, "--top-p", 0.9, "--max-tokens", 64]
        sampled = run_json([args.dssd, "generate", "a" * 1000, "--raw", "--full", *sampling, *model])["stats"]
    rate, share = bench["steps_per_second"]["median"], bench["bandwidth_share"]["median"]
    line = f"{rate:.0f} steps/s, {share:.0%} of bandwidth, four rows cost {bench['row_costs'][3]['median']:.2f}"
    line += f", prefill {1000 / sampled['prefill_seconds']:.0f} tokens/s"
    line += f", and after it {sampled['tokens_per_second']:.0f} sampled tokens/s"
    if kind == "BF16" and "pytorch" not in args.skip:
        theirs = run_json([sys.executable, ROOT / "benches/pytorch_peer.py", shape])
        line += f", {rate / theirs['steps_per_second']:.2f}x PyTorch"
    return line


def compare_with_cpu(args: argparse.Namespace) -> str:
    command = [args.dssd, "generate", "Why is the sky blue?", "--model", args.model, "--full", "--json"]
    texts = [run_json([*command, "--max-tokens", 64, "--device", own])["text"] for own in ["cuda", "cpu"]]
    return f"the replies share their first {len(os.path.commonprefix(texts))} of {len(texts[1])} characters"


def main(args: argparse.Namespace) -> None:
    os.environ["HF_HUB_OFFLINE"] = "1"
    steps: dict[str, Callable[[], str]] = {"kernels": partial(run, [args.dssd, "check"])}
    for name in ["tiny-llama3", "tiny-qwen3"]:
        steps[f"replies of {name}"] = partial(check_replies, args.dssd, name)
    if args.model:
        flags = ["--device", "cuda", "--accuracy", "auto", "--max-tokens", 128, "--repeats", args.rounds]
        steps["against the CPU"] = partial(compare_with_cpu, args)
        steps["early exit"] = partial(run, [args.dssd, "compare", *flags, "--model", args.model, "--prompts", PROMPTS])
    for shape in args.shapes:
        for kind in ["BF16", "Q4_K_M"]:
            steps[f"{shape} {kind}"] = partial(time_shape, args, shape, kind)
    for tool in [] if "sanitizer" in args.skip else ["memcheck", "synccheck", "racecheck"]:
        steps[tool] = partial(run, ["compute-sanitizer", "--tool", tool, "--error-exitcode", 1, args.dssd, "check"])

    failed = []
    for name, step in steps.items():
        try:
            print(f"{name}: {step()}", flush=True)
        except (Failed, OSError, subprocess.TimeoutExpired) as failure:
            print(f"{name} FAILED: {failure}", flush=True)
            failed.append(name)
    if failed:
        raise SystemExit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dssd")
    parser.add_argument("--model", help="a real model with heads, such as SmolLM2-360M-Instruct, already on this machine")
    parser.add_argument("--shapes", nargs="*", default=["qwen3-0.6b", "llama3-8b"])
    parser.add_argument("--skip", nargs="*", default=[], choices=["sanitizer", "pytorch"])
    parser.add_argument("--rounds", type=int, default=3)
    main(parser.parse_args())
