"""Time makers' heads with random weights at their published shapes, on a model from `dssd synthetic`.

    makers_heads.py DSSD FORMAT --model FILE [--rounds 3]

dspark, dflash and eagle3 go with the shape qwen3-4b, mtp with qwen3.5-4b, and assistant with gemma4-e2b.
Such heads are never right, so this also tells what useless heads cost on Auto.
"""

import argparse
import contextlib
import json
import math
import random
import struct
import tempfile
from pathlib import Path

from against_release import sliced_seconds
from common import run_json, serve, spread

Shapes = dict[str, list[int]]
QWEN3 = {
    "vocab_size": 151_936, "hidden_size": 2560, "intermediate_size": 9728, "num_attention_heads": 32,
    "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 8192, "rope_theta": 1e6,
}  # fmt: skip


def layer(prefix: str, width: int, inner: int, queries: int, keys: int, inputs: int, head: int) -> Shapes:
    """With no norms on its heads if `head` is 0, and no keys or values if `keys` is."""
    shapes = {
        "input_layernorm": [width], "post_attention_layernorm": [width], "self_attn.q_norm": [head],
        "self_attn.k_norm": [head * bool(keys)], "self_attn.q_proj": [queries, inputs],
        "self_attn.k_proj": [keys, inputs], "self_attn.v_proj": [keys, inputs], "self_attn.o_proj": [width, queries],
        "mlp.gate_proj": [inner, width], "mlp.up_proj": [inner, width], "mlp.down_proj": [width, inner],
    }  # fmt: skip
    return {f"{prefix}.{name}.weight": shape for name, shape in shapes.items() if shape[0]}


def block(has_markov: bool) -> tuple[dict, Shapes]:
    shapes = {"fc.weight": [2560, 5 * 2560], "hidden_norm.weight": [2560], "norm.weight": [2560]}
    for index in range(5):
        shapes |= layer(f"layers.{index}", 2560, 9728, 4096, 1024, 2560, 128)
    if has_markov:
        shapes |= {f"markov_head.markov_w{number}.weight": [151_936, 256] for number in (1, 2)}
        shapes |= {"confidence_head.proj.weight": [1, 2816], "confidence_head.proj.bias": [1]}
    return QWEN3 | {"num_hidden_layers": 5, "block_size": 7 if has_markov else 16, "mask_token_id": 151_669}, shapes


def eagle3() -> tuple[dict, Shapes]:
    shapes = {"fc.weight": [2560, 3 * 2560], "midlayer.hidden_norm.weight": [2560], "norm.weight": [2560]}
    shapes |= layer("midlayer", 2560, 9728, 4096, 1024, 5120, 0)
    return QWEN3 | {"num_hidden_layers": 1}, shapes | {"lm_head.weight": [32_000, 2560], "d2t": [32_000]}


def mtp() -> tuple[dict, Shapes]:
    shapes = layer("mtp.layers.0", 2560, 9216, 4096, 1024, 2560, 256)
    shapes |= {"mtp.layers.0.self_attn.q_proj.weight": [8192, 2560], "mtp.fc.weight": [2560, 5120]}
    return {}, shapes | {f"mtp.{name}.weight": [2560] for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")}


def assistant() -> tuple[dict, Shapes]:
    config = {
        "vocab_size": 262_144, "hidden_size": 256, "intermediate_size": 2048, "num_hidden_layers": 4,
        "num_attention_heads": 4, "num_key_value_heads": 1, "max_position_embeddings": 8192,
        "hidden_size_per_layer_input": 0, "backbone_hidden_size": 1536,
    }  # fmt: skip
    shapes = {
        "pre_projection.weight": [256, 3072], "post_projection.weight": [1536, 256], "norm.weight": [256],
        "embed_tokens.weight": [262_144, 256], "masked_embedding.centroids.weight": [2048, 256],
        "masked_embedding.token_ordering": [262_144],
    }  # fmt: skip
    for index, head in enumerate([256, 256, 256, 512]):
        shapes |= layer(f"layers.{index}", 256, 2048, 4 * head, 0, 256, head)
        shapes |= {f"layers.{index}.{side}_feedforward_layernorm.weight": [256] for side in ("pre", "post")}
    return config, shapes


FORMATS = {"dspark": lambda: block(True), "dflash": lambda: block(False), "eagle3": eagle3, "mtp": mtp, "assistant": assistant}


def write(folder: Path, config: dict, shapes: Shapes) -> None:
    noise = b"".join(struct.pack("<f", random.gauss(0, 0.02))[2:] for _ in range(100_003))
    header, tensors, end = {}, [], 0
    for name, shape in shapes.items():
        count, is_weight = math.prod(shape), name.endswith(("weight", "bias"))
        if name.endswith("bias"):
            # So low a confidence keeps DSpark from drafting, as the others' flat logits keep them.
            tensors.append(struct.pack("<f", -8.0)[2:])
        elif is_weight:
            start = 2 * random.randrange(len(noise) // 2)
            tensors.append((noise * (2 * count // len(noise) + 2))[start : start + 2 * count])
        else:
            tensors.append(struct.pack(f"<{count}q", *range(count)))
        header[name] = {"dtype": "BF16" if is_weight else "I64", "shape": shape, "data_offsets": [end, end + len(tensors[-1])]}
        end += len(tensors[-1])
    text = json.dumps(header).encode()
    with open(folder / "model.safetensors", "wb") as file:
        file.writelines([struct.pack("<Q", len(text)), text, *tensors])
    (folder / "config.json").write_text(json.dumps(config))


def first_draft_cost(dssd: str, flags: list[object]) -> float:
    """In plain steps. Such heads never get to a second draft, which is cheaper."""
    reply = run_json([dssd, "generate", "--json", *flags, "--no-lookup", "--max-tokens", 10, "A"])
    stats, probes = reply["stats"], reply["heads"][0]["probes"]
    if stats["drafted"]:
        raise SystemExit("the random heads drafted, so their probes were not all a round's first")
    step = (stats["decode_seconds"] - stats["probe_seconds"]) / stats["rounds"]
    return stats["probe_seconds"] / probes / step


def main(args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        write(Path(folder), *FORMATS[args.format]())
        flags: list[object] = ["--model", args.model, "--draft-model", "none", "--heads", folder]
        print(f"a round's first draft: {first_draft_cost(args.dssd, flags):.3f} of a step")
        servers = [stack.enter_context(serve(args.dssd, *flags, flag)) for flag in ("--no-lookup", "--full")]

        def ratio(prompt: int, reply: int) -> float:
            request = {"prompt": random.choices(range(1000, 9000), k=prompt), "max_tokens": reply, "ignore_eos": True}
            with_heads, without = sliced_seconds(servers, request)
            return with_heads / without

        ratio(8, 4)
        print("time of prefill:", spread(ratio(args.prompt_tokens, 1) for _ in range(args.rounds)))
        print("time of a reply:", spread(ratio(8, args.reply_tokens) for _ in range(args.rounds)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dssd")
    parser.add_argument("format", choices=FORMATS)
    parser.add_argument("--model", required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--prompt-tokens", type=int, default=240)
    parser.add_argument("--reply-tokens", type=int, default=128)
    main(parser.parse_args())
