"""Time `dssd serve` through the openai client, on Auto and with --full, in turns.

    serving.py DSSD [--model M] [--clients 4 8 16] [--rounds N]

Rates count each reply from its first token, as the command line does. Needs: pip install openai
"""

import argparse
import contextlib
import json
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import openai
from common import PROMPTS, run_json, spread

TOKENS = 64


@contextlib.contextmanager
def serving(args: argparse.Namespace, *flags: str) -> Iterator[openai.OpenAI]:
    command = [args.dssd, "serve", "--model", args.model, "--port", "0", "--concurrency", "64", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr or [] if line.startswith("Serving")).split()[-1]
            client = openai.OpenAI(base_url=url, api_key="unused")
            stream(client, "Say something to warm up.")
            yield client
        finally:
            server.terminate()


def stream(client: openai.OpenAI, prompt: str) -> tuple[str, list[float]]:
    """The reply, and when each token came."""
    chunks = client.chat.completions.create(
        model="dssd", messages=[{"role": "user", "content": prompt}], max_tokens=TOKENS, stream=True
    )
    deltas = ((chunk.choices[0].delta, time.perf_counter()) for chunk in chunks)
    tokens = [(delta.content, at) for delta, at in deltas if delta.content is not None and not delta.role]
    return "".join(text for text, _ in tokens), [at for _, at in tokens]


def rate(client: openai.OpenAI, prompts: list[str]) -> tuple[float, list[str]]:
    """Tokens a second over all the streams, from the first token of any to the last."""
    with ThreadPoolExecutor(len(prompts)) as pool:
        replies = list(pool.map(lambda prompt: stream(client, prompt), prompts))
    times = [at for _, own in replies for at in own]
    return (len(times) - len(prompts)) / (max(times) - min(times)), [text for text, _ in replies]


def main(args: argparse.Namespace) -> None:
    prompts = [json.loads(line)["prompt"] for line in PROMPTS.read_text(encoding="utf-8").splitlines()]
    generate = [args.dssd, "generate", "--json", "--model", args.model, "--max-tokens", TOKENS]
    ratios: dict[str, list[float]] = {}
    with serving(args, "--accuracy", "auto") as auto, serving(args, "--full") as full:
        for number in range(args.rounds):
            turn = 1 if number % 2 else -1
            chosen = (prompts * 64)[number * 5 :]
            for count in args.clients:
                sides = [rate(side, chosen[:count]) for side in [auto, full][::turn]][::turn]
                (auto_rate, auto_texts), (full_rate, full_texts) = sides
                if auto_texts != full_texts:
                    raise SystemExit("the replies differ")
                ratios.setdefault(f"{count} at once: Auto over --full", []).append(auto_rate / full_rate)
                if count == 1:
                    alone = run_json([*generate, "--full", chosen[0]])
                    plain = alone["stats"]["tokens_per_second"]
                    if alone["text"] != full_texts[0]:
                        raise SystemExit("the reply is not that of dssd generate")
                for name, own in [("Auto", auto_rate), ("--full", full_rate)]:
                    ratios.setdefault(f"{count} at once: {name} over generate --full", []).append(own / plain)
    for name, values in ratios.items():
        print(f"{name}: {spread(values)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dssd")
    parser.add_argument("--model", default="SmolLM2-360M-Instruct")
    parser.add_argument("--clients", type=int, nargs="+", default=[4, 8, 16], help="beside a single one")
    parser.add_argument("--rounds", type=int, default=4)
    arguments = parser.parse_args()
    arguments.clients = sorted({1, *arguments.clients})
    main(arguments)
