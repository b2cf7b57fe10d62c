"""Count what the product kernels cost, from their PTX. It needs no GPU.

    count.py [PTX]

For each kernel's main loop it prints the instructions and the branches for one tile, and the
instructions for each byte of weights. Registers come from ptxas, for sm_90.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

KERNELS = Path(__file__).parent.parent.parent / "src/device/cuda/kernels/kernels.ptx"
# The tensor-core instructions that one tile takes for one set of rows.
PER_SET = 16
# A warp's weights for one tile: 32 outputs by 32 inputs, with their scales.
TILE_BYTES = {"f16": 2048, "q4_0": 576, "q4_k": 592, "q6_k": 840, "q8_0": 1088}


def main_loop(body: str) -> list[str]:
    """Of the innermost loops that multiply, the one that multiplies most."""
    lines = [line.strip() for line in body.splitlines()]
    labels = {line[:-1]: number for number, line in enumerate(lines) if line.startswith("$L")}
    loops = []
    for number, line in enumerate(lines):
        target = re.search(r"bra(?:\.uni)?\s+(\S+);", line)
        if target and labels[target[1]] < number:
            loop = [line for line in lines[labels[target[1]] : number + 1] if line.endswith((";", "}"))]
            loops.append([line for line in loop if not line.startswith(("//", "."))])
    return max(loops, key=lambda loop: (sum("mma." in line for line in loop), -len(loop)))


def registers(ptx: Path) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        command = ["ptxas", "-arch=sm_90", "-v", str(ptx), "-o", f"{folder}/kernels.cubin"]
        report = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    return dict(re.findall(r"entry function '(\w+)'.*?Used (\d+) registers", report, re.DOTALL))


if __name__ == "__main__":
    path = Path(sys.argv[1]) if len(sys.argv) > 1 else KERNELS
    used = registers(path)
    for kernel in path.read_text(encoding="utf-8").split(".entry ")[1:]:
        name = kernel.split("(")[0]
        weights = TILE_BYTES.get(name.removeprefix("product_").removesuffix("_few").removesuffix("_many"))
        if weights:
            loop = main_loop(kernel)
            tiles = sum("mma." in line for line in loop) / PER_SET / (4 if name.endswith("many") else 1)
            count, branches = len(loop) / tiles, sum("bra" in line for line in loop) / tiles
            print(f"{name}: {count:.0f} instructions and {branches:.1f} branches a tile,", end=" ")
            print(f"{count / weights:.2f} a byte, {used[name]} registers")
