// Argmax and keyed sampling, with the noise of `sample.rs`.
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
// The candidates are the logits that reach the best of this many threads' own bests: about 700.
constexpr uint32_t THREADS_ABOVE_BOUND = 384, MOST_CANDIDATES = 4096;
constexpr uint32_t NO_TOKEN = 0xffffffff;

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

// Logits, in any order. Weights are whole numbers, so their sums do not depend on that order.
struct Logits {
  const float* values;
  uint32_t count;

  // The total weight of those whose order is at least `floor`.
  template <class Weigh>
  __device__ uint64_t weight_from(uint32_t floor, Weigh weigh) const {
    uint64_t sum = 0;
#pragma unroll 8
    for (uint32_t at = threadIdx.x; at < count; at += blockDim.x) {
      const float logit = values[at];
      sum += order_of(logit) >= floor ? weigh(logit) : 0;
    }
    return over_block(sum, Sum{});
  }

  // The highest floor that keeps this much weight, found a bit at a time. Ties at it are all kept.
  template <class Weigh>
  __device__ uint32_t floor_keeping(uint64_t wanted, Weigh weigh) const {
    uint32_t floor = 0;
    for (uint32_t bit = 1u << 31; bit > 0; bit /= 2) {
      if (weight_from(floor | bit, weigh) >= wanted) floor |= bit;
    }
    return floor;
  }
};

// The order under which top-k and top-p drop a logit. Their searches take 32 passes each, so they run
// on the best few hundred logits, in shared memory, unless those are too few to settle it.
__device__ uint32_t floor_of(const Logits& all, const Choice& choice, float top, float own_best) {
  __shared__ float bests[SAMPLING_THREADS], candidates[MOST_CANDIDATES];
  __shared__ uint32_t found;
  const auto one = [](float) { return uint64_t(1); };
  const auto probability = [&](float logit) { return uint64_t(expf((logit - top) / choice.temperature) * 0x1p40f); };
  bests[threadIdx.x] = own_best;
  if (threadIdx.x == 0) found = 0;
  __syncthreads();
  const uint32_t bound = max(Logits{bests, blockDim.x}.floor_keeping(THREADS_ABOVE_BOUND, one), 1u);
  uint64_t total = 0;
#pragma unroll 8
  for (uint32_t at = threadIdx.x; at < all.count; at += blockDim.x) {
    const float logit = all.values[at];
    total += logit == logit ? probability(logit) : 0;
    if (order_of(logit) < bound) continue;
    const uint32_t place = atomicAdd(&found, 1u);
    if (place < MOST_CANDIDATES) candidates[place] = logit;
  }
  total = over_block(total, Sum{});
  const Logits best = found <= MOST_CANDIDATES ? Logits{candidates, found} : all;

  uint32_t floor = 1;
  if (choice.top_k > 0) {
    const Logits enough = choice.top_k <= best.count ? best : all;
    floor = max(floor, enough.floor_keeping(choice.top_k, one));
    total = enough.weight_from(floor, probability);
  }
  if (choice.top_p < 1) {
    const uint64_t wanted = uint64_t(ceil(double(choice.top_p) * total));
    const Logits enough = best.weight_from(floor, probability) >= wanted ? best : all;
    floor = min(max(floor, enough.floor_keeping(wanted, probability)), order_of(top));
  }
  return floor;
}

// A block for each row.
KERNEL(pick, SAMPLING_THREADS, Pick) {
  const float* logits = args.logits + size_t(blockIdx.x) * args.vocab;
  const Choice choice = args.choices[blockIdx.x];
  uint64_t best = 0;
#pragma unroll 16
  for (uint32_t at = threadIdx.x; at < args.vocab; at += blockDim.x) best = Max{}(best, rank_of(logits[at], at));
  const float own_best = best ? logits[~uint32_t(best)] : NAN;
  uint32_t token = ~uint32_t(over_block(best, Max{}));
  const float top = logits[token];
  if (!(fabsf(top) < INFINITY)) {
    token = NO_TOKEN;
  } else if (choice.temperature > 0) {
    const bool is_cut = choice.top_k > 0 || choice.top_p < 1;
    const uint32_t floor = is_cut ? floor_of({logits, args.vocab}, choice, top, own_best) : 1;
    best = 0;
#pragma unroll 8
    for (uint32_t at = threadIdx.x; at < args.vocab; at += blockDim.x) {
      const float logit = logits[at];
      if (order_of(logit) >= floor) best = Max{}(best, rank_of(logit + choice.temperature * gumbel(hash_of(choice.key, at)), at));
    }
    token = ~uint32_t(over_block(best, Max{}));
  }
  if (threadIdx.x == 0) args.tokens[blockIdx.x] = token;
}
