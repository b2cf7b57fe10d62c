// The few instructions that are written as PTX. All exist from compute capability 7.5.
#pragma once

#include <stdint.h>

// The compiler may use as many registers as let `blocks` run on one multiprocessor together.
#define KERNEL_FITTING(name, threads, blocks, Arguments) \
  extern "C" __global__ __launch_bounds__(threads, blocks) void name(const Arguments args)
#define KERNEL(name, threads, Arguments) KERNEL_FITTING(name, threads, 1, Arguments)

// Two f16 in a word, the first in its low half.
__device__ __forceinline__ uint32_t pack_halves(float first, float second) {
  uint32_t pair;
  asm("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
      : "=r"(pair)
      : "f"(first), "f"(second));
  return pair;
}

__device__ __forceinline__ float2 unpack_halves(uint32_t pair) {
  float2 floats;
  asm("{.reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
      : "=f"(floats.x), "=f"(floats.y)
      : "r"(pair));
  return floats;
}

// a * b + c, on both halves.
__device__ __forceinline__ uint32_t fma_halves(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

// A warp adds A (16 x 8) times B (8 x 8) to C, on tensor cores. Lane 4g + t holds columns 2t and
// 2t + 1 of A's and C's rows g and g + 8, and rows 2t and 2t + 1 of B's column g.
__device__ __forceinline__ void multiply_add(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t b) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a0), "r"(a1), "r"(b));
}
