"""Send 64 requests at once, each near the size limit, and compare the server's peak with its plan.

    large_requests.py DSSD [--model M]

It needs Linux. The server's data segment is capped at the plan and 1 GB more, so that a server that
balloons dies and does not take the machine with it.
"""

import argparse
import json
import resource
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import Server, run_json, serve

SIZE = 31_000_000
AT_ONCE = 64
MOST_OVER_PLAN = 500_000_000
HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2}


def repeated(item: object) -> list:
    return [item] * (SIZE // (len(json.dumps(item)) + 2))


def saying(text: object) -> dict:
    return {**HELLO, "messages": [{"role": "user", "content": text}]}


def shapes() -> dict[str, dict]:
    tool = {"type": "function", "function": {"name": "f", "description": "word " * 12_000}}
    return {
        "one long message": saying("word " * (SIZE // 5)),
        "a message just under the prompt limit": {**saying("a b " * 1_000_000), "user": "x" * 26_000_000},
        "many messages": {**HELLO, "messages": repeated({"role": "user", "content": "a"})},
        "many parts": saying(repeated({"type": "text", "text": "a"})),
        "ignored numbers": {**HELLO, "metadata": repeated(0)},
        "long tools": {**HELLO, "tools": repeated(tool)},
        "a long prediction": {**HELLO, "prediction": {"type": "content", "content": "word " * (SIZE // 5)}},
        "a wide schema": {**HELLO, "json_schema": {"enum": repeated("a" * 200)}},
    }


def peak_bytes(server: Server) -> int:
    lines = Path(f"/proc/{server.pid}/status").read_text(encoding="utf-8").splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))


def flood(server: Server, body: bytes) -> str:
    with ThreadPoolExecutor(AT_ONCE) as pool:
        sent = [pool.submit(server.post, "/chat/completions", body) for _ in range(AT_ONCE)]
        start = time.perf_counter()
        server.ask("/chat/completions", HELLO)
        waited = time.perf_counter() - start
        statuses = dict(Counter(request.result().status for request in sent))
    return f"statuses {statuses}, and a small request meanwhile took {waited:.1f} s"


def main(args: argparse.Namespace) -> None:
    plan = run_json([args.dssd, "inspect", args.model, "--json"])["estimate"]["total_bytes"]
    with serve(args.dssd, "--model", args.model, "--concurrency", 1) as server:
        cap = plan + 1_000_000_000
        resource.prlimit(server.pid, resource.RLIMIT_DATA, (cap, cap))
        server.ask("/chat/completions", HELLO)
        print(f"plan {plan / 1e6:.0f} MB, and {peak_bytes(server) / 1e6:.0f} MB after one small request")
        for name, request in shapes().items():
            outcome = flood(server, json.dumps(request).encode())
            print(f"{name}: {outcome}. Peak {peak_bytes(server) / 1e6:.0f} MB", flush=True)
        if peak_bytes(server) > plan + MOST_OVER_PLAN:
            raise SystemExit("the server went more than 500 MB over its plan")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dssd")
    parser.add_argument("--model", default="SmolLM2-135M-Instruct")
    main(parser.parse_args())
