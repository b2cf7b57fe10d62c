"""What the benchmarks share."""

import json
import statistics
import subprocess
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).parent.parent
PROMPTS = ROOT / "assets/prompts.jsonl"


def run_json(command: Iterable[object]) -> dict:
    return json.loads(subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout)


def spread(ratios: Iterable[float]) -> str:
    ordered = sorted(ratios)
    return f"{statistics.median(ordered):.2f}x ({ordered[0]:.2f} to {ordered[-1]:.2f})"
