// Reductions whose order is fixed by the block's size alone. Every thread gets the result.
#pragma once

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const { return a + b; }
};

struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
  __device__ uint64_t operator()(uint64_t a, uint64_t b) const { return a > b ? a : b; }
};

// An integer that orders as the float does. NaN comes last.
__device__ __forceinline__ uint32_t order_of(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0f);
  return value != value ? 0 : bits >> 31 ? ~bits : bits | 1u << 31;
}

// The largest of these has the best value and, among ties, the lowest index.
__device__ __forceinline__ uint64_t rank_of(float value, uint32_t index) {
  return uint64_t(order_of(value)) << 32 | ~index;
}

template <class T, class Combine>
__device__ T over_warp(T value, Combine combine) {
  for (int distance = WARP / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
  }
  return value;
}

template <class T, class Combine>
__device__ T over_block(T value, Combine combine) {
  __shared__ T of_warp[WARP];
  value = over_warp(value, combine);
  __syncthreads();
  if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
  __syncthreads();
  value = of_warp[0];
  for (unsigned warp = 1; warp < blockDim.x / WARP; warp++) value = combine(value, of_warp[warp]);
  return value;
}

// Whether this block is the last of `blocks` to get here, and so sees what they all wrote. The counter
// is left at zero for the next launch.
__device__ __forceinline__ bool is_last_to_arrive(uint32_t* arrivals, uint32_t blocks) {
  __shared__ bool is_last;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) is_last = atomicInc(arrivals, blocks - 1) == blocks - 1;
  __syncthreads();
  __threadfence();
  return is_last;
}
