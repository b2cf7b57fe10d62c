"""Time `dssd serve` on Auto and with --full, in turns.

    serving.py DSSD [--model M] [--clients 2 4 8] [--rounds N]

One client's rate counts from its first token, as the command line's does. Several take three requests
each, and their rate takes in reading the prompts. The openai client checks the replies, but a bare one
is timed, since a client here takes its time from the server's cores. Needs: pip install openai
"""

import argparse
import contextlib
import http.client
import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import openai
from common import PROMPTS, read_prompts, run_json, serve, spread

TOKENS = 64


@contextlib.contextmanager
def serving(args: argparse.Namespace, *flags: str) -> Iterator[openai.OpenAI]:
    with serve(args.dssd, "--model", args.model, "--concurrency", 64, *flags) as server:
        client = openai.OpenAI(base_url=server.url, api_key="unused")
        check_openai_client(client)
        yield client


def check_openai_client(client: openai.OpenAI) -> None:
    prompt, model = "Say something to warm up.", client.models.list().data[0].id
    asked: dict = {"model": model, "messages": [{"role": "user", "content": prompt}], "max_tokens": TOKENS}
    whole = client.chat.completions.create(**asked).choices[0].message.content
    chunks = client.chat.completions.create(**asked, stream=True)
    streamed = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    if not whole == streamed == stream(client, prompt)[0]:
        raise SystemExit("the openai client got another reply")


def stream(client: openai.OpenAI, prompt: str) -> tuple[str, list[float]]:
    """The reply, and when each token came."""
    body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": TOKENS, "stream": True}
    with contextlib.closing(http.client.HTTPConnection(client.base_url.host, client.base_url.port)) as link:
        link.request("POST", "/v1/chat/completions", json.dumps(body))
        lines = [(line, time.perf_counter()) for line in link.getresponse() if line.startswith(b"data: {")]
    # The first chunk has the role, and the last the ending.
    deltas = [json.loads(line[6:])["choices"][0]["delta"] for line, _ in lines[1:-1]]
    return "".join(delta["content"] for delta in deltas), [at for _, at in lines[1:-1]]


def rate(client: openai.OpenAI, prompts: list[str], clients: int) -> tuple[float, list[str]]:
    """Tokens a second while the clients work through the prompts, and the replies."""
    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        texts, times = zip(*pool.map(lambda prompt: stream(client, prompt), prompts), strict=True)
    if len(prompts) == 1:
        return (len(times[0]) - 1) / (times[0][-1] - times[0][0]), list(texts)
    return sum(map(len, times)) / (time.perf_counter() - start), list(texts)


def main(args: argparse.Namespace) -> None:
    prompts = [prompt.text for prompt in read_prompts(PROMPTS)]
    generate = [args.dssd, "generate", "--json", "--model", args.model, "--max-tokens", TOKENS]
    ratios: dict[str, list[float]] = {}
    with serving(args, "--accuracy", "auto") as auto, serving(args, "--full") as full:
        for number in range(args.rounds):
            turn = 1 if number % 2 else -1
            chosen = (prompts * 64)[number * 5 :]
            for count in args.clients:
                asked = chosen[: 3 * count if count > 1 else 1]
                sides = [rate(side, asked, count) for side in [auto, full][::turn]][::turn]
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
    parser.add_argument("--clients", type=int, nargs="+", default=[2, 4, 8], help="beside a single one")
    parser.add_argument("--rounds", type=int, default=4)
    arguments = parser.parse_args()
    arguments.clients = sorted({1, *arguments.clients})
    main(arguments)
