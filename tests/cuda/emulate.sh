#!/usr/bin/env bash
# Runs a command on the emulated GPU, under AddressSanitizer. It needs x86-64 Linux and g++ 12 or later.
set -euo pipefail
here="$(cd "$(dirname "$0")" && pwd)"
folder="${CARGO_TARGET_DIR:-$here/../../target}/emulated-gpu"
library="$folder/libcuda.so"
mkdir -p "$folder"
if [ ! -e "$library" ] || [ -n "$(find "$here" "$here/../../src/device/cuda/kernels" -newer "$library")" ]; then
    # Threads switch stacks behind the sanitizer's back, so it watches the heap and shared memory only.
    g++ -std=c++20 -O2 -g1 -mavx2 -mfma -mf16c -ffp-contract=off -fno-strict-aliasing -fPIC -shared \
        -Wall -Werror -Wno-unknown-pragmas -Wl,-Bsymbolic -fsanitize=address --param asan-stack=0 \
        "$here/driver.cpp" -o "$library.$$"
    # Several tests may build it at once, and none must load it half written.
    mv "$library.$$" "$library"
fi
LD_LIBRARY_PATH="$folder" LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0 exec "$@"
