"""Time default drafting against the same build's full model, and against another build's drafting.

    drafting.py NEW --old OLD --model M --prompts FILE [--every 2] [--max-tokens 128]

The sides take turns on each prompt, each reply in a process of its own. Brackets give the range of
single prompts. It fails if NEW's two replies to a prompt differ.
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

from common import PROMPTS, read_prompts, run_json


@dataclass
class Run:
    ids: list[int]
    decode_seconds: float
    prefill_seconds: float
    rounds: int


@dataclass
class Case:
    category: str
    runs: dict[str, Run]


def generate(command: list[str], prompt: str, args: argparse.Namespace) -> Run:
    reply = run_json([*command, "--json", "--model", args.model, "--max-tokens", args.max_tokens, "--", prompt])
    stats, ids = reply["stats"], [token["id"] for token in reply["tokens"]]
    return Run(ids, stats["decode_seconds"], stats["prefill_seconds"], stats["rounds"])


def rate(cases: list[Case], side: str, with_prefill: bool = False) -> float:
    runs = [case.runs[side] for case in cases]
    seconds = sum(run.decode_seconds + with_prefill * run.prefill_seconds for run in runs)
    return sum(len(run.ids) - (not with_prefill) for run in runs) / seconds


def describe(cases: list[Case], other: str) -> str:
    def ratio(some: list[Case], with_prefill: bool = False) -> float:
        return rate(some, "drafting", with_prefill) / rate(some, other, with_prefill)

    singles = [ratio([case]) for case in cases if all(len(run.ids) > 1 for run in case.runs.values())]
    return (
        f"{ratio(cases):.2f}x ({min(singles):.2f} to {max(singles):.2f}) over {other} at "
        f"{rate(cases, other):.1f} tokens/s, {ratio(cases, with_prefill=True):.2f}x with prefill"
    )


def main(args: argparse.Namespace) -> None:
    sides = {"drafting": [args.new, "generate"], "full": [args.new, "generate", "--full"]}
    if args.old:
        sides["old"] = [args.old, "generate"]
    cases, names = [], list(sides)
    for number, prompt in enumerate(read_prompts(args.prompts)[:: args.every]):
        first = number % len(names)
        runs = {name: generate(sides[name], prompt.text, args) for name in names[first:] + names[:first]}
        if runs["drafting"].ids != runs["full"].ids:
            raise SystemExit(f"the replies differ for: {prompt.text!r}")
        cases.append(Case(prompt.category, runs))
        print(f"{len(cases)} done: {describe(cases, 'full')}", file=sys.stderr)
    groups = {case.category: [own for own in cases if own.category == case.category] for case in cases}
    for name, group in {"all": cases, **groups}.items():
        drafted = [case.runs["drafting"] for case in group]
        per_round = sum(len(run.ids) - 1 for run in drafted) / sum(run.rounds for run in drafted)
        print(f"{name}: {rate(group, 'drafting'):.1f} tokens/s, {per_round:.2f} tokens a round")
        for other in names[1:]:
            print(f"    {describe(group, other)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("new")
    parser.add_argument("--old")
    parser.add_argument("--model", required=True)
    parser.add_argument("--prompts", type=Path, default=PROMPTS)
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--max-tokens", type=int, default=128)
    main(parser.parse_args())
