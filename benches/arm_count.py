"""Count the instructions of Arm's matrix kernels against the portable loop's, since qemu cannot time them.

    arm_count.py TESTS

TESTS is the library's test program, built with optimisation for aarch64-unknown-linux-gnu. A product of
128 outputs and 256 inputs runs once and twice, and the difference is its cost. Needs: qemu-user 7.
"""

import os
import subprocess
import sys

WEIGHTS = 128 * 256
TYPES = ["Q4_0", "Q4_K", "Q6_K", "Q8_0", "IQ4_XS", "BF16"]
# Each kernel's name, the test's word for it, and a processor on which that word means it.
KERNELS = [("portable", "portable", "max"), ("dot products", "best", "neoverse-n1"), ("i8mm", "best", "max")]


def instructions(program: str, processor: str, case: str) -> int:
    trace = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", processor]
    trace += ["-singlestep", "-d", "exec,nochain"]
    command = [*trace, program, "--ignored", "--exact", "device::cpu::tests::counted_product"]
    environment = {**os.environ, "DSSD_COUNT": case}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as qemu:
        count = sum(line.startswith(b"Trace") for line in qemu.stderr or [])
    if qemu.returncode:
        raise SystemExit(f"the test failed for {case}")
    return count


if __name__ == "__main__":
    for name in TYPES:
        for rows in [1, 8]:
            costs = []
            for kernel, isa, processor in KERNELS:
                cases = [f"{name} {rows} {isa} {repeats}" for repeats in [1, 2]]
                once, twice = (instructions(sys.argv[1], processor, case) for case in cases)
                costs.append(f"{kernel} {(twice - once) / WEIGHTS:.2f}")
            print(f"{name}, {rows} rows, for each weight: {', '.join(costs)}", flush=True)
