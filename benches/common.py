"""What the benchmarks share."""

import contextlib
import json
import statistics
import subprocess
import urllib.error
import urllib.request
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
PROMPTS = ROOT / "assets/prompts.jsonl"


@dataclass
class Prompt:
    text: str
    category: str


def read_prompts(path: Path) -> list[Prompt]:
    """Each line is a JSON object with `turns`, as Spec-Bench's are, or with `prompt`."""
    records = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    return [Prompt(row.get("prompt") or row["turns"][0], row.get("category", "other")) for row in records]


def run_json(command: Iterable[object]) -> dict:
    return json.loads(subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout)


def spread(ratios: Iterable[float]) -> str:
    ordered = sorted(ratios)
    return f"{statistics.median(ordered):.2f}x ({ordered[0]:.2f} to {ordered[-1]:.2f})"


@dataclass
class Response:
    status: int
    body: dict


@dataclass
class Server:
    """`url` ends in /v1."""

    url: str
    pid: int

    def post(self, route: str, body: dict | bytes) -> Response:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(self.url + route, data) as response:
                return Response(response.status, json.load(response))
        except urllib.error.HTTPError as refusal:
            return Response(refusal.code, json.load(refusal))

    def ask(self, route: str, body: dict) -> dict:
        response = self.post(route, body)
        if response.status != 200:
            raise SystemExit(f"status {response.status}: {response.body}")
        return response.body


@contextlib.contextmanager
def serve(dssd: str, *flags: object) -> Iterator[Server]:
    command = [dssd, "serve", "--port", "0", *map(str, flags)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = []
            for line in process.stderr or []:
                said.append(line)
                if line.startswith("Serving"):
                    break
            else:
                raise SystemExit("".join(said))
            yield Server(said[-1].split()[-1], process.pid)
        finally:
            process.terminate()
