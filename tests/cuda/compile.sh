#!/usr/bin/env bash
# Compiles the kernels with nvcc 12.4, and fails on a register spill or on stale committed PTX.
# With --write it renews that PTX.
set -euo pipefail
cd "$(dirname "$0")/../../src/device/cuda/kernels"
work="$(mktemp -d)"
trap 'rm -r "$work"' EXIT

# Products are fused only where the source says fmaf, so no two kernels can round differently.
nvcc --ptx -arch=compute_75 -std=c++17 -O3 --fmad=false -Werror all-warnings kernels.cu -o "$work/kernels.ptx"
for architecture in sm_75 sm_90; do
    ptxas -arch="$architecture" --warn-on-spills --warn-on-local-memory-usage --warning-as-error \
        "$work/kernels.ptx" -o "$work/kernels.cubin"
done
if [ "${1:-}" = --write ]; then
    cp "$work/kernels.ptx" kernels.ptx
elif ! diff -q <(grep -v '^//' "$work/kernels.ptx") <(grep -v '^//' kernels.ptx) >/dev/null; then
    echo "error: kernels.ptx is stale. Run tests/cuda/compile.sh --write." >&2
    exit 1
fi
