"""How far quantised models are from the unquantised one, as the KL divergence of their next tokens.

    divergence.py DSSD REFERENCE [GGUF ...] [--prompts FILE] [--max-tokens 128]

REFERENCE answers each prompt, and then it, itself with `--precision q4`, and each GGUF read those chats.
The server gives a position's 20 likeliest tokens, so all those that are not in both lists count as one.
"""

import argparse
import math
import statistics
from dataclasses import dataclass
from pathlib import Path

from common import PROMPTS, read_prompts, run_json, serve

Distribution = dict[str, float]


@dataclass
class Chat:
    prompt: list[int]
    reply: list[int]


def answer(args: argparse.Namespace, prompt: str) -> Chat:
    flags = ["--model", args.reference, "--max-tokens", args.max_tokens]
    reply = run_json([args.dssd, "generate", "--json", *flags, "--", prompt])
    return Chat(reply["prompt_ids"], [token["id"] for token in reply["tokens"]])


def distributions(dssd: str, flags: list[str], chats: list[Chat]) -> list[Distribution]:
    found = []
    with serve(dssd, "--full", *flags) as server:
        for chat in chats:
            request = {"prompt": chat.prompt + chat.reply, "max_tokens": 0, "echo": True, "logprobs": 20}
            logprobs = server.ask("/completions", request)["choices"][0]["logprobs"]
            found += logprobs["top_logprobs"][len(chat.prompt) :]
    return [{token: math.exp(logprob) for token, logprob in top.items()} for top in found]


def divergence(wanted: Distribution, found: Distribution) -> float:
    pairs = [(wanted[token], found[token]) for token in wanted if token in found]
    rests = [max(1 - sum(pair[side] for pair in pairs), 1e-6) for side in (0, 1)]
    return sum(p * math.log(p / q) for p, q in [*pairs, (rests[0], rests[1])] if p > 0)


def main(args: argparse.Namespace) -> None:
    chats = [answer(args, prompt.text) for prompt in read_prompts(args.prompts)]
    wanted = distributions(args.dssd, ["--model", args.reference], chats)
    for flags in [[args.reference, "--precision", "q4"], *([file] for file in args.files)]:
        pairs = list(zip(wanted, distributions(args.dssd, ["--model", *flags], chats), strict=True))
        values = [divergence(*pair) for pair in pairs]
        error = statistics.stdev(values) / math.sqrt(len(values))
        same = statistics.mean(max(p, key=p.__getitem__) == max(q, key=q.__getitem__) for p, q in pairs)
        print(
            f"{' '.join(flags)}: {statistics.mean(values):.4f} nats (standard error {error:.4f}), "
            f"with the same best token at {same:.1%} of {len(values)} positions",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dssd")
    parser.add_argument("reference")
    parser.add_argument("files", nargs="*")
    parser.add_argument("--prompts", type=Path, default=PROMPTS)
    parser.add_argument("--max-tokens", type=int, default=128)
    main(parser.parse_args())
