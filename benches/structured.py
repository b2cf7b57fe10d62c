"""Time JSON schemas and predicted edits against the full model, in turns, through the server.

    structured.py DSSD --model M [--rounds N] [--only schema|edit]

A rate counts from the first token. Both sides get the same request, and must give the same reply.
"""

import argparse
import json
import time
import urllib.request
from dataclasses import dataclass

from common import Server, serve, spread

TEXT = {"type": "string"}
NUMBER = {"type": "number"}
WHOLE = {"type": "integer"}
SWITCH = {"type": "boolean"}


def record(**properties: dict) -> dict:
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def several(item: dict) -> dict:
    return {"type": "array", "items": item, "maxItems": 5}


def asking(prompt: str, **fields: object) -> dict:
    return {"messages": [{"role": "user", "content": prompt}], "max_tokens": 1200, **fields}


def filling(prompt: str, schema: dict) -> dict:
    wanted = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    return asking(f"{prompt}\n\nAnswer in JSON.", response_format=wanted)


SCHEMAS = {
    "order": filling(
        "Extract the order. 'Please send 3 desk lamps at 24.50 each, 12 notebooks at 3.20 and one office "
        "chair at 189 to 14 Mill Lane, Leeds, LS1 4AB, United Kingdom. It is order 5521, and it is urgent.'",
        record(
            order_number=WHOLE,
            is_urgent=SWITCH,
            shipping_address=record(street=TEXT, city=TEXT, postal_code=TEXT, country=TEXT),
            line_items=several(record(product_name=TEXT, quantity=WHOLE, unit_price=NUMBER)),
        ),
    ),
    "planets": filling(
        "List the four inner planets.",
        record(planets=several(record(name=TEXT, radius_km=WHOLE, moon_count=WHOLE, has_atmosphere=SWITCH))),
    ),
    "ticket": filling(
        "Triage this report. 'Since the last update the app crashes whenever I attach a photo on Android. "
        "I cannot send my expense claims, and they are due tomorrow.'",
        record(
            category={"enum": ["bug", "billing", "feature_request", "question"]},
            priority={"enum": ["low", "medium", "high"]},
            platform=TEXT,
            summary=TEXT,
            needs_reply=SWITCH,
            suggested_actions=several(TEXT),
        ),
    ),
    "recipe": filling(
        "Give a short recipe for pancakes.",
        record(
            title=TEXT,
            servings=WHOLE,
            ingredients=several(record(name=TEXT, amount=NUMBER, unit=TEXT)),
            steps=several(TEXT),
        ),
    ),
}

INVENTORY = '''"""A small stock list."""

import csv
from dataclasses import dataclass

LOW_STOCK = 5


@dataclass
class Item:
    code: str
    name: str
    price: float
    count: int = 0

    def value(self):
        return self.price * self.count

    def is_low(self):
        return self.count < LOW_STOCK


class Inventory:
    def __init__(self):
        self.items = {}
        self.history = []

    def add(self, item):
        if item.code in self.items:
            raise ValueError(f"duplicate code {item.code}")
        self.items[item.code] = item

    def receive(self, code, count):
        if count <= 0:
            raise ValueError("count must be positive")
        self.items[code].count += count
        self.history.append((code, count))

    def sell(self, code, count):
        item = self.items[code]
        if count > item.count:
            raise ValueError(f"only {item.count} left")
        item.count -= count
        self.history.append((code, -count))
        return item.price * count

    def undo(self):
        if not self.history:
            return False
        code, change = self.history.pop()
        self.items[code].count -= change
        return True

    def search(self, words):
        wanted = words.lower().split()
        for item in self.items.values():
            name = item.name.lower()
            if all(word in name for word in wanted):
                yield item

    def total(self):
        return sum(item.value() for item in self.items.values())

    def to_reorder(self):
        low = [item for item in self.items.values() if item.is_low()]
        return sorted(low, key=lambda item: item.count)


def load(path):
    inventory = Inventory()
    with open(path, newline="") as file:
        for row in csv.DictReader(file):
            price = float(row["price"])
            count = int(row["count"])
            inventory.add(Item(row["code"], row["name"], price, count))
    return inventory


def save(inventory, path):
    with open(path, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["code", "name", "price", "count"])
        for item in inventory.items.values():
            writer.writerow([item.code, item.name, item.price, item.count])


def report(inventory):
    lines = []
    for item in inventory.to_reorder():
        lines.append(f"{item.name}: {item.count} left")
    lines.append(f"Total value: {inventory.total():.2f}")
    return "\\n".join(lines)


def main():
    print(report(load("stock.csv")))


if __name__ == "__main__":
    main()
'''


def editing(change: str) -> dict:
    prompt = f"```python\n{INVENTORY}```\n\n{change} Reply with the whole file, and nothing else."
    return asking(prompt, prediction={"type": "content", "content": INVENTORY})


EDITS = {
    "rename": editing("Rename the method `is_low` to `needs_reorder`."),
    "guard": editing("Make `sell` raise a ValueError if the count is not positive."),
}


@dataclass
class Timed:
    text: str
    tokens: int
    seconds: float


def timed(server: Server, request: dict) -> Timed:
    body = json.dumps({**request, "stream": True, "stream_options": {"include_usage": True}}).encode()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{server.url}/chat/completions", body) as response:
        lines = [(line, time.perf_counter()) for line in response if line.startswith(b"data: {")]
    *chunks, totals = [json.loads(line[6:]) for line, _ in lines]
    text = "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)
    return Timed(text, totals["usage"]["completion_tokens"], lines[-1][1] - lines[0][1])


def compare(drafting: Server, full: Server, kind: str, requests: dict[str, dict], rounds: int) -> None:
    ratios: dict[str, list[float]] = {}
    for number in range(rounds):
        sums = [0.0, 0.0]
        for index, (name, request) in enumerate(requests.items()):
            turn = 1 if (number + index) % 2 else -1
            fast, plain = [timed(side, request) for side in [drafting, full][::turn]][::turn]
            if fast.text != plain.text:
                raise SystemExit(f"the replies differ for {name}")
            label = f"{kind}, {name} ({plain.tokens} tokens)"
            ratios.setdefault(label, []).append(plain.seconds / fast.seconds)
            sums = [sums[0] + plain.seconds, sums[1] + fast.seconds]
        ratios.setdefault(f"{kind}, all", []).append(sums[0] / sums[1])
    for label, values in ratios.items():
        print(f"{label}: {spread(values)}", flush=True)


def main(args: argparse.Namespace) -> None:
    flags = ["--model", args.model, "--concurrency", 1]
    with serve(args.dssd, *flags) as drafting, serve(args.dssd, *flags, "--full") as full:
        for server in [drafting, full]:
            timed(server, filling("Say that you are ready.", record(ready=SWITCH)))
        for kind, requests in [("schema", SCHEMAS), ("edit", EDITS)]:
            if args.only in [None, kind]:
                compare(drafting, full, kind, requests, args.rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dssd")
    parser.add_argument("--model", required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["schema", "edit"])
    main(parser.parse_args())
