"""Compare a million drafted tokens with the full model's, over commands and server requests.

    soak.py DSSD [--tokens N] [--seed S]

It runs on the tiny models, and draws the drafters and the sampling options at random. Each case is
printed if it fails, and the same seed draws the same cases again.
"""

import argparse
import json
import os
import random
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "benches"))
from common import Server, run_json, serve

FIXTURES = Path(__file__).parent / "fixtures"
MODELS = ["tiny-llama3", "tiny-qwen3", "tiny-smollm3", "tiny-qwen2", "tiny-qwen3-yarn"]
WORDS = ["the", "full", "model", "checks", "every", "draft", "7", "naïve", "光", "{", "\n", "and", "then"]
ITEM = {"type": "object", "properties": {"colour": {"enum": ["crimson", "teal"]}, "ok": {"type": "boolean"}}}
SCHEMA = {
    "type": "array",
    "items": {**ITEM, "required": ["colour", "ok"], "additionalProperties": False},
    "minItems": 3,
    "maxItems": 6,
}
SAMPLING = {
    "temperature": [0.2, 0.7, 1.5],
    "top_k": [1, 5, 40],
    "top_p": [0.3, 0.9],
    "min_p": [0.05, 0.4],
    "presence_penalty": [-0.5, 1.0],
    "frequency_penalty": [-0.1, 0.5],
    "repetition_penalty": [0.8, 1.3],
}
SERVER_ONLY = {
    "logit_bias": [{"70": 4, "71": -100}],
    "min_tokens": [20],
    "n": [2, 3],
    "stop": [["zq"]],
    "stop_token_ids": [[77]],
    "logprobs": [True],
    "response_format": [{"type": "json_schema", "json_schema": {"schema": SCHEMA}}],
}


def prompt(draw: random.Random) -> str:
    return "Say " + " ".join(draw.choices(WORDS, k=draw.choice([1, 5, 30])))


def some_of(options: dict, draw: random.Random, chance: float) -> dict:
    return {name: draw.choice(values) for name, values in options.items() if draw.random() < chance}


def set_up(draw: random.Random) -> tuple[list, list]:
    """The flags that choose the model, and those that choose how it is drafted for."""
    name = draw.choice(MODELS)
    model = draw.choice([FIXTURES / name, *(FIXTURES / "gguf").glob(f"{name}.gguf")])
    compact = [FIXTURES / "heads-v1", FIXTURES / "heads-v2"] if name == "tiny-qwen3" else []
    heads = draw.choice([FIXTURES / name / "heads", "own", "none", *compact])
    draft_model = draw.choice(["none", model, FIXTURES / draw.choice(MODELS)])
    eager = ["--ungated", "--accuracy", 0.6]
    method = draw.choice([[], ["--accuracy", "auto"], eager, eager, [*eager, "--no-lookup"]])
    loading = ["--model", model, "--precision", draw.choice(["native", "q8", "q4"])]
    threads = ["--threads", draw.choice([1, 1, 2])]
    return loading + threads, ["--heads", heads, "--draft-model", draft_model, *method]


def soak_commands(dssd: str, draw: random.Random, schema_file: Path, tally: Counter) -> None:
    loading, drafting = set_up(draw)
    for _ in range(12):
        flags = [*loading, "--seed", draw.getrandbits(32), "--max-tokens", draw.choice([30, 200]), "--json"]
        flags += [f"--{name.replace('_', '-')}={value}" for name, value in some_of(SAMPLING, draw, 0.3).items()]
        flags += ["--json-schema", schema_file] if draw.random() < 0.2 else []
        command = [dssd, "generate", prompt(draw), *flags]
        early, full = run_json([*command, *drafting]), run_json([*command, "--full"])
        ids = [[token["id"] for token in reply["tokens"]] for reply in (early, full)]
        if ids[0] != ids[1] or any(early[key] != full[key] for key in ("text", "stop_reason")):
            raise SystemExit(f"the replies differ: {[*command, *drafting]}")
        tally["tokens"] += len(ids[0])
        tally.update(f"command tokens from {token['source']}" for token in early["tokens"])


def choices(server: Server, request: dict) -> tuple[list, dict]:
    reply = server.ask("/chat/completions", request)
    return reply["choices"], reply["usage"]


def soak_server(dssd: str, draw: random.Random, tally: Counter) -> None:
    """The full model answers one request at a time, and the drafting server answers them in batches."""
    loading, drafting = set_up(draw)
    requests = [
        {
            "messages": [{"role": "user", "content": prompt(draw)}],
            "seed": draw.getrandbits(32),
            "max_tokens": draw.choice([40, 200]),
            "ignore_eos": draw.random() < 0.7,
            **some_of(SAMPLING, draw, 0.3),
            **some_of(SERVER_ONLY, draw, 0.12),
        }
        for _ in range(80)
    ]
    for request in requests:
        if "response_format" in request:
            # A schema decides where its reply ends.
            for name in ("ignore_eos", "min_tokens", "stop_token_ids", "logit_bias"):
                request.pop(name, None)
    with serve(dssd, *loading, "--full", "--concurrency", 1) as full:
        wanted = [choices(full, request)[0] for request in requests]
    for request, replies in zip(requests, wanted, strict=True):
        if draw.random() < 0.25:
            text = replies[0]["message"]["content"] or ""
            request["prediction"] = {"type": "content", "content": text[:60] + " an edit " + text[70:]}
    flags = [*loading, *drafting, "--concurrency", draw.choice([1, 3, 8])]
    with serve(dssd, *flags) as early, ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda request: choices(early, request), requests))
    for request, replies, (got, usage) in zip(requests, wanted, answers, strict=True):
        if got != replies:
            raise SystemExit(f"the replies differ: {flags} {json.dumps(request)}")
        tally["tokens"] += usage["completion_tokens"]
        tally["server tokens"] += usage["completion_tokens"]
        tally["server tokens from prediction"] += usage["completion_tokens_details"]["accepted_prediction_tokens"]


def main(args: argparse.Namespace) -> None:
    draw, tally = random.Random(args.seed), Counter()
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(DSSD_HOME=home, HF_HOME=home, HF_HUB_OFFLINE="1")
        schema_file = Path(home) / "schema.json"
        schema_file.write_text(json.dumps(SCHEMA), encoding="utf-8")
        while tally["tokens"] < args.tokens:
            soak_commands(args.dssd, draw, schema_file, tally)
            soak_server(args.dssd, draw, tally)
    print("No token differed.", json.dumps(dict(sorted(tally.items())), indent=1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dssd")
    parser.add_argument("--tokens", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    main(parser.parse_args())
