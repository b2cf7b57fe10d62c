// The parts of CUDA C++ that the kernels use, and the host's `instructions.cuh`.
#pragma once

#include <immintrin.h>
#include <math.h>

#include <algorithm>
#include <bit>
#include <map>
#include <string>

#include "threads.h"

#define __device__
#define __forceinline__ inline
#define __shared__ static

using std::max, std::min;

struct alignas(8) float2 {
  float x, y;
};
struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};
inline float2 make_float2(float x, float y) { return {x, y}; }
inline uint2 make_uint2(uint32_t x, uint32_t y) { return {x, y}; }
inline uint4 make_uint4(uint32_t x, uint32_t y, uint32_t z, uint32_t w) { return {x, y, z, w}; }

struct Kernel {
  unsigned most_threads;
  size_t argument_bytes;
  void (*run)(const void* arguments);
};
inline std::map<std::string, Kernel> kernels;

#define KERNEL(name, threads, Arguments)                                                           \
  static void name(const Arguments args);                                                          \
  static const auto name##_entry = kernels[#name] = {                                              \
      threads, sizeof(Arguments), [](const void* args) { name(*static_cast<const Arguments*>(args)); }}; \
  static void name(const Arguments args)

#define KERNEL_FITTING(name, threads, blocks, Arguments) KERNEL(name, threads, Arguments)

inline void __syncthreads() { threads::stop(threads::AT_BARRIER); }
inline void __threadfence() {}

template <class T>
T __shfl_xor_sync(unsigned, T value, int distance) {
  return threads::share(value)[(threadIdx.x ^ distance) % 32];
}

template <class T>
T __ldg(const T* address) {
  if (reinterpret_cast<uintptr_t>(address) % sizeof(T)) fail("a load is misaligned");
  return *address;
}

inline uint32_t atomicInc(uint32_t* counter, uint32_t most) {
  const uint32_t old = *counter;
  *counter = old >= most ? 0 : old + 1;
  return old;
}

inline uint32_t atomicAdd(uint32_t* counter, uint32_t more) { return (*counter += more) - more; }

inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t result = 0;
  for (int byte = 0; byte < 4; byte++) {
    result |= uint32_t((uint64_t(high) << 32 | low) >> 8 * (selector >> 4 * byte & 7) & 255) << 8 * byte;
  }
  return result;
}

inline uint32_t pack_halves(float first, float second) {
  return _cvtss_sh(first, _MM_FROUND_TO_NEAREST_INT) | uint32_t(_cvtss_sh(second, _MM_FROUND_TO_NEAREST_INT)) << 16;
}

inline float2 unpack_halves(uint32_t pair) { return {_cvtsh_ss(pair & 0xffff), _cvtsh_ss(pair >> 16)}; }

inline uint32_t fma_halves(uint32_t a, uint32_t b, uint32_t c) {
  const float2 x = unpack_halves(a), y = unpack_halves(b), z = unpack_halves(c);
  return pack_halves(fmaf(x.x, y.x, z.x), fmaf(x.y, y.y, z.y));
}

inline void multiply_add(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t b) {
  struct Held {
    uint32_t a[2], b;
  };
  const Held* lanes = threads::share(Held{{a0, a1}, b});
  const unsigned g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (unsigned k = 0; k < 4; k++) {
    // The four cells side by side: two rows of A, each against two columns of B.
    const Held& own = lanes[4 * g + k];
    const uint32_t left = lanes[8 * t + k].b, right = lanes[8 * t + 4 + k].b;
    const __m256 products = _mm256_cvtph_ps(_mm_setr_epi32(own.a[0], own.a[0], own.a[1], own.a[1])) *
                            _mm256_cvtph_ps(_mm_setr_epi32(left, right, left, right));
    _mm_storeu_ps(c, _mm_loadu_ps(c) + _mm_hadd_ps(_mm256_castps256_ps128(products), _mm256_extractf128_ps(products, 1)));
  }
}
