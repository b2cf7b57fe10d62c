"""Time one greedy decoding step in PyTorch, on random weights, with a static cache and a CUDA graph.

    pytorch_peer.py qwen3-0.6b|llama3-8b [--device cpu] [--steps N]

The projections are fused as dssd's are, and the step stands at position 100, as in `dssd bench`.
"""

import argparse
import json
import time
from collections.abc import Callable

import torch
from torch.nn import functional

# Layers, hidden size, inner size, query heads, key heads, vocabulary, and whether heads are normed.
SHAPES = {
    "qwen3-0.6b": (28, 1024, 3072, 16, 8, 151_936, True),
    "llama3-8b": (32, 4096, 14_336, 32, 8, 128_256, False),
}
HEAD = 128
POSITION = 100


def build_step(shape: str, device: str) -> Callable[[], None]:
    layers, hidden, inner, queries, keys, vocab, norms_heads = SHAPES[shape]

    def random(*size: int) -> torch.Tensor:
        return torch.randn(size, dtype=torch.bfloat16, device=device) / size[-1] ** 0.5

    sizes: list[tuple[int, ...]] = [((queries + 2 * keys) * HEAD, hidden), (hidden, queries * HEAD)]
    sizes += [(2 * inner, hidden), (hidden, inner), (2, 1, keys, POSITION + 1, HEAD)]
    weights = [[random(*size) for size in sizes] for _ in range(layers)]
    table, cos, sin = random(vocab, hidden), random(HEAD), random(HEAD)
    gains = {width: 1 + random(width) for width in (hidden, HEAD)}
    token = torch.zeros(1, dtype=torch.long, device=device)

    def norm(values: torch.Tensor) -> torch.Tensor:
        return functional.rms_norm(values, values.shape[-1:], gains[values.shape[-1]], 1e-5)

    def step() -> None:
        state = table[token]
        for qkv, out, gate_up, down, cache in weights:
            heads = functional.linear(norm(state), qkv).view(-1, HEAD)
            turned = norm(heads[:-keys]) if norms_heads else heads[:-keys]
            turned = torch.addcmul(turned * cos, turned.roll(HEAD // 2, -1), sin)
            cache[0, 0, :, POSITION], cache[1, 0, :, POSITION] = turned[queries:], heads[-keys:]
            asking = turned[:queries].view(1, keys, -1, HEAD)
            mixed = functional.scaled_dot_product_attention(asking, cache[0], cache[1])
            state = torch.addmm(state, mixed.reshape(1, -1), out.T)
            gate, up = functional.linear(norm(state), gate_up).chunk(2, -1)
            state = torch.addmm(state, functional.silu(gate) * up, down.T)
        token.copy_(functional.linear(norm(state), table).argmax(-1))

    if device == "cpu":
        return step
    # Compiling fuses the small operations between the products.
    fused = torch.compile(step)
    # Libraries allocate on first use, which a capture does not allow.
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        fused()
        torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        fused()

    # The graph holds only addresses, so the step that owns the weights must outlive it.
    def replay(_owner: object = step) -> None:
        graph.replay()
        token.item()

    return replay


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()
    with torch.inference_mode():
        one_step = build_step(args.shape, args.device)
        one_step()
        start = time.perf_counter()
        for _ in range(args.steps):
            one_step()
    print(json.dumps({"steps_per_second": args.steps / (time.perf_counter() - start)}))
