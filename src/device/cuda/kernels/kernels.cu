// Every kernel, as one module. Each takes one struct, which `../launch.rs` mirrors.
//
// `tests/cuda/compile.sh` turns this into `kernels.ptx`, and `tests/cuda/driver.cpp` runs the same
// source on a CPU. That emulator needs every warp operation to be reached by all 32 lanes.

#ifdef __CUDACC__
#include "instructions.cuh"
#endif

#include "reduce.cuh"

#include "prepare.cuh"
#include "rowwise.cuh"
#include "weights.cuh"

#include "attention.cuh"
#include "bandwidth.cuh"
#include "copy.cuh"
#include "delta_net.cuh"
#include "experts.cuh"
#include "product.cuh"
#include "sampling.cuh"
