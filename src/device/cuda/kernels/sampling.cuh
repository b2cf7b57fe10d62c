// Argmax and keyed sampling, with the noise of `backend/sampling.rs`, and a head's verdict.
#pragma once

// How to choose one token. A temperature of 0 is greedy.
struct Choice {
  uint64_t key;
  float temperature, top_p;
  uint32_t top_k, padding;
};

struct Pick {
  const float* logits;  // [blocks, vocab]
  const Choice* choices;
  uint32_t* tokens;
  uint32_t vocab, padding;
};

constexpr int SAMPLING_THREADS = 512;
constexpr uint32_t NO_TOKEN = 0xffffffff;

// An integer that orders as the float does. NaN comes last.
__device__ __forceinline__ uint32_t order_of(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0f);
  return value != value ? 0 : bits >> 31 ? ~bits : bits | 1u << 31;
}

// The largest of these has the best value and, among ties, the lowest index.
__device__ __forceinline__ uint64_t rank_of(float value, uint32_t index) {
  return uint64_t(order_of(value)) << 32 | ~index;
}

__device__ __forceinline__ uint64_t hash_of(uint64_t key, uint32_t token) {
  uint64_t value = (key ^ token) + 0x9e3779b97f4a7c15;
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 27) * 0x94d049bb133111eb;
  return value ^ value >> 31;
}

// Single precision is enough: the noise that can win comes from a small `uniform`, which log1p keeps.
__device__ __forceinline__ float gumbel(uint64_t hash) {
  const float uniform = fminf((float(hash >> 12) + 0.5f) * 0x1p-52f, 1 - 0x1p-24f);
  return -logf(-log1pf(-uniform));
}

__device__ __forceinline__ uint32_t argmax(const float* values, uint32_t count) {
  uint64_t best = 0;
#pragma unroll 8
  for (uint32_t at = threadIdx.x; at < count; at += blockDim.x) best = Max{}(best, rank_of(values[at], at));
  return ~uint32_t(over_block(best, Max{}));
}

// The total weight of the logits whose order is at least `floor`.
template <class Weigh>
__device__ float weight_from(const float* logits, uint32_t count, uint32_t floor, Weigh weigh) {
  float sum = 0;
#pragma unroll 4
  for (uint32_t at = threadIdx.x; at < count; at += blockDim.x) {
    const float logit = logits[at];
    if (order_of(logit) >= floor) sum += weigh(logit);
  }
  return over_block(sum, Sum{});
}

// The highest floor that keeps this much weight, found a bit at a time. Ties at it are all kept.
template <class Weigh>
__device__ uint32_t floor_keeping(const float* logits, uint32_t count, float wanted, Weigh weigh) {
  uint32_t floor = 0;
  for (uint32_t bit = 1u << 31; bit > 0; bit /= 2) {
    if (weight_from(logits, count, floor | bit, weigh) >= wanted) floor |= bit;
  }
  return floor;
}

// A block for each row.
KERNEL(pick, SAMPLING_THREADS, Pick) {
  const float* logits = args.logits + size_t(blockIdx.x) * args.vocab;
  const Choice choice = args.choices[blockIdx.x];
  uint32_t token = argmax(logits, args.vocab);
  const float top = logits[token];
  if (!(fabsf(top) < INFINITY)) {
    token = NO_TOKEN;
  } else if (choice.temperature > 0) {
    const auto probability = [&](float logit) { return expf((logit - top) / choice.temperature); };
    uint32_t floor = 1;
    if (choice.top_k > 0) {
      floor = max(floor, floor_keeping(logits, args.vocab, choice.top_k, [](float) { return 1.0f; }));
    }
    if (choice.top_p < 1) {
      const float wanted = choice.top_p * weight_from(logits, args.vocab, floor, probability);
      floor = min(max(floor, floor_keeping(logits, args.vocab, wanted, probability)), order_of(top));
    }
    uint64_t best = 0;
    for (uint32_t at = threadIdx.x; at < args.vocab; at += blockDim.x) {
      if (order_of(logits[at]) < floor) continue;
      best = Max{}(best, rank_of(logits[at] + choice.temperature * gumbel(hash_of(choice.key, at)), at));
    }
    token = ~uint32_t(over_block(best, Max{}));
  }
  if (threadIdx.x == 0) args.tokens[blockIdx.x] = token;
}
