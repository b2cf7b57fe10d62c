"""Run real clients, unchanged, against `dssd serve` on loopback.

    clients.py DSSD [--model M] [--only NAME ...]

--model must know tools, as SmolLM3-3B does. guidellm and lm-eval run on SmolLM2-135M-Instruct.
Needs: pip install openai anthropic pydantic-ai openai-agents litellm guidellm 'lm-eval[api]' transformers \\
    torch accelerate
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pydantic
from common import Server, serve

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_temperature", "description": "The temperature in a city now.", "parameters": CITY}
TOOLS: list[Any] = [{"type": "function", "function": WEATHER}]
TEMPERATURES = {"Oslo": -7, "Lima": 23}
QUESTIONS = [
    {"question": "The capital of France is", "choices": ["Paris", "a kind of cheese", "Zürich"]},
    {"question": "Water freezes at", "choices": ["0 degrees Celsius", "noon", "100 °C"]},
    {"question": "def add(a, b):\n    return", "choices": ["a + b", "b - a", "None"]},
    {"question": "The tide came in. " * 60 + "Then the tide", "choices": ["went out.", "sang.", "7"]},
]
# The KV cache is held in 16 bits, and transformers' is in 32.
LOG_LIKELIHOOD_TOLERANCE = 0.02


TOOL_QUESTION = "Look up the temperature in Oslo."


class Reading(pydantic.BaseModel):
    city: str
    celsius: int


def expect(holds: object, what: str) -> None:
    print("ok:" if holds else "FAILED:", what, flush=True)
    if not holds:
        raise SystemExit(1)


def check_openai(server: Server) -> None:
    import openai

    client = openai.OpenAI(base_url=server.url, api_key="unused")
    model = client.models.retrieve(client.models.list().data[0].id).id
    for is_streamed in [False, True]:
        messages: list[Any] = [{"role": "user", "content": "What is the temperature in Oslo and in Lima?"}]
        cities = []
        for _ in range(4):
            asked: dict = {"model": model, "messages": messages, "tools": TOOLS, "max_tokens": 200}
            if is_streamed:
                chunks = client.chat.completions.create(**asked, stream=True)
                state = openai.lib.streaming.chat.ChatCompletionStreamState()
                for chunk in chunks:
                    state.handle_chunk(chunk)
                message = state.get_final_completion().choices[0].message
            else:
                message = client.chat.completions.create(**asked).choices[0].message
            messages.append(message)
            if not message.tool_calls:
                break
            for call in message.tool_calls:
                cities.append(json.loads(call.function.arguments)["city"])
                result = json.dumps({"city": cities[-1], "celsius": TEMPERATURES[cities[-1]]})
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        answer = message.content or ""
        is_right = set(cities) == set(TEMPERATURES) and all(str(t) in answer for t in TEMPERATURES.values())
        expect(is_right, f"openai's tool loop, streamed={is_streamed}: {cities}, then {answer!r}")

    class Place(pydantic.BaseModel):
        city: str
        room: int | None

    class Event(pydantic.BaseModel):
        title: str
        weekday: str
        place: Place

    prompt = "Extract the event as JSON: the science fair is on Friday, in room 12 of Bergen's library."
    parsed = client.chat.completions.parse(
        model=model, messages=[{"role": "user", "content": prompt}], response_format=Event, max_tokens=200
    )
    event = parsed.choices[0].message.parsed
    expect(event and event.weekday == "Friday" and event.place.room == 12, f"openai's parse: {event!r}")


class Thermometer:
    """The tool of every loop, which remembers what it was asked."""

    def __init__(self) -> None:
        self.cities: list[str] = []

    def get_temperature(self, city: str) -> str:
        """The temperature in a city now."""
        self.cities.append(city)
        return f"It is {TEMPERATURES[city]} degrees Celsius in {city}."

    def expect_reading(self, reading: object, client: str) -> None:
        is_right = self.cities and reading == Reading(city="Oslo", celsius=-7)
        expect(is_right, f"{client} looked up {self.cities}, and returned {reading!r}")


def check_responses(server: Server) -> None:
    import openai

    # Strict validation holds every response and event to the client's own types.
    client = openai.OpenAI(base_url=server.url, api_key="unused", _strict_response_validation=True)
    for is_streamed in [False, True]:
        thermometer = Thermometer()
        items: list[Any] = [{"role": "user", "content": TOOL_QUESTION}]
        tools = [{"type": "function", **WEATHER}]
        asked: dict = {"model": "dssd", "input": items, "tools": tools, "text_format": Reading}
        for _ in range(4):
            if is_streamed:
                with client.responses.stream(**asked) as stream:
                    response = stream.get_final_response()
            else:
                response = client.responses.parse(**asked)
            items += response.output
            calls = [item for item in response.output if item.type == "function_call"]
            if not calls:
                break
            for call in calls:
                result = thermometer.get_temperature(**json.loads(call.arguments))
                items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
        thermometer.expect_reading(response.output_parsed, f"openai's responses, streamed={is_streamed},")


def check_anthropic(server: Server) -> None:
    import anthropic

    url = server.url.removesuffix("/v1")
    client = anthropic.Anthropic(base_url=url, api_key="unused", _strict_response_validation=True)
    model = client.models.list().data[0].id
    tools: list[Any] = [{"name": WEATHER["name"], "description": WEATHER["description"], "input_schema": CITY}]
    for is_streamed in [False, True]:
        thermometer = Thermometer()
        messages: list[Any] = [{"role": "user", "content": TOOL_QUESTION}]
        asked: dict = {"model": model, "messages": messages, "tools": tools}
        for _ in range(4):
            counted = client.messages.count_tokens(**asked, output_format=Reading).input_tokens
            if is_streamed:
                with client.messages.stream(**asked, max_tokens=300, output_format=Reading) as stream:
                    message = stream.get_final_message()
            else:
                message = client.messages.parse(**asked, max_tokens=300, output_format=Reading)
            if message.stop_reason != "tool_use":
                break
            results = [
                {
                    "type": "tool_result",
                    "tool_use_id": block.id,
                    "content": thermometer.get_temperature(str(block.input["city"])),
                }
                for block in message.content
                if block.type == "tool_use"
            ]
            messages.append({"role": "assistant", "content": message.content})
            messages.append({"role": "user", "content": results})
        thermometer.expect_reading(message.parsed_output, f"anthropic, streamed={is_streamed},")
        used = message.usage.input_tokens + (message.usage.cache_read_input_tokens or 0)
        expect(counted == used, f"count_tokens gave {counted} for a prompt of {used}")


def point_clients_at(server: Server) -> None:
    os.environ.update(OPENAI_BASE_URL=server.url, ANTHROPIC_BASE_URL=server.url.removesuffix("/v1"))
    os.environ.update(OPENAI_API_KEY="unused", ANTHROPIC_API_KEY="unused")


def check_pydantic_ai(server: Server) -> None:
    import pydantic_ai

    point_clients_at(server)
    for provider in ["openai", "openai-chat", "anthropic"]:
        thermometer = Thermometer()
        agent = pydantic_ai.Agent(f"{provider}:dssd", output_type=Reading, tools=[thermometer.get_temperature])
        thermometer.expect_reading(agent.run_sync(TOOL_QUESTION).output, f"pydantic-ai over {provider}")


def check_openai_agents(server: Server) -> None:
    import agents

    point_clients_at(server)
    # Traces would go to OpenAI.
    agents.set_tracing_disabled(True)
    thermometer = Thermometer()
    tools: list[Any] = [agents.function_tool(thermometer.get_temperature)]
    agent = agents.Agent(name="Weather", model="dssd", tools=tools, output_type=Reading)
    thermometer.expect_reading(agents.Runner.run_sync(agent, TOOL_QUESTION).final_output, "openai-agents")


def check_litellm(server: Server) -> None:
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    import litellm

    def ask(prompt: str, **fields: object) -> Any:
        where = {"model": "openai/dssd", "api_base": server.url, "api_key": "unused"}
        messages = [{"role": "user", "content": prompt}]
        return litellm.completion(**where, messages=messages, max_tokens=60, **fields)

    whole = ask("Hello").choices[0].message.content
    streamed = "".join(chunk.choices[0].delta.content or "" for chunk in ask("Hello", stream=True))
    expect(whole and whole == streamed, f"LiteLLM, whole and streamed: {whole!r}")
    calls = ask("How warm is Lima?", tools=TOOLS, tool_choice="required").choices[0].message.tool_calls
    expect(json.loads(calls[0].function.arguments) == {"city": "Lima"}, "LiteLLM's forced tool call")
    try:
        ask("word " * 20_000)
        is_recognised = False
    except litellm.ContextWindowExceededError:
        is_recognised = True
    expect(is_recognised, "LiteLLM recognises a prompt that is over the context")


def run_tool(name: str, *arguments: object) -> None:
    command = [Path(sys.executable).parent / name, *arguments]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)


def check_guidellm(server: Server) -> None:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        run_tool(
            "guidellm", "run", "--backend", f"kind=openai_http,target={server.url.removesuffix('/v1')}",
            "--tokenizer", f"kind=huggingface_auto,model={SMALL_MODEL}",
            "--data", "kind=synthetic_text,prompt_tokens=64,output_tokens=100",
            "--profile", "kind=concurrent,streams=4", "--constraint", "kind=max_requests,count=12",
            "--output", f"kind=json,path={report}",
        )  # fmt: skip
        requests = json.loads(report.read_text(encoding="utf-8"))["benchmarks"][0]["requests"]
    lengths = [request["output_tokens"] for request in requests["successful"]]
    expect(lengths == [100] * 12 and not requests["errored"], f"guidellm's replies have {lengths} tokens")


def log_likelihoods(model: str, model_arguments: str) -> list[float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "data.json").write_text(json.dumps(QUESTIONS), encoding="utf-8")
        task = {
            "task": "small",
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": {"test": str(folder / "data.json")}},
            "test_split": "test",
            "output_type": "multiple_choice",
            "doc_to_text": "question",
            "doc_to_choice": "choices",
            "doc_to_target": 0,
            "metric_list": [{"metric": "acc"}],
        }
        # JSON is YAML too.
        (folder / "small.yaml").write_text(json.dumps(task), encoding="utf-8")
        run_tool(
            "lm_eval", "--model", model, "--model_args", model_arguments, "--device", "cpu",
            "--include_path", folder, "--tasks", "small", "--batch_size", 3,
            "--log_samples", "--output_path", folder / "out",
        )  # fmt: skip
        lines = next(folder.glob("out/*/samples_*")).read_text(encoding="utf-8").splitlines()
    return [float(answer[0]) for line in lines for answer in json.loads(line)["filtered_resps"]]


def check_lm_eval(server: Server) -> None:
    ours = log_likelihoods("local-completions", f"model={SMALL_MODEL},base_url={server.url}/completions")
    theirs = log_likelihoods("hf", f"pretrained={SMALL_MODEL},dtype=float32")
    worst = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
    what = f"lm-eval's {len(ours)} log-likelihoods are within {worst:.4f} of transformers'"
    expect(worst < LOG_LIKELIHOOD_TOLERANCE, what)


CHECKS = {
    "openai": check_openai,
    "responses": check_responses,
    "anthropic": check_anthropic,
    "pydantic-ai": check_pydantic_ai,
    "openai-agents": check_openai_agents,
    "litellm": check_litellm,
    "guidellm": check_guidellm,
    "lm-eval": check_lm_eval,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dssd")
    parser.add_argument("--model", default="SmolLM3-3B")
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS))
    args = parser.parse_args()
    on_small_model = [name for name in args.only if name in ["guidellm", "lm-eval"]]
    others = [name for name in args.only if name not in on_small_model]
    for chosen, client_names in [(args.model, others), (SMALL_MODEL, on_small_model)]:
        if client_names:
            with serve(args.dssd, "--model", chosen) as running:
                for client_name in client_names:
                    CHECKS[client_name](running)
