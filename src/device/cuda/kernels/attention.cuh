// Rope, the cache write, and causal attention.
//
// A layer's cache is [sequence][kv head][segment] of f16. A segment holds its keys as
// [pair of dimensions][position] and then its values as [position][pair], so both are read in
// whole lines. A long context is dealt to several blocks by position alone, whatever the rows.
#pragma once

struct Place {
  uint32_t sequence, position;
};

struct Attention {
  float* qkv;  // [rows, query heads + 2 * kv heads, head_dim]
  const Place* places;
  const float2* angles;  // [position, head_dim / 2] sines and cosines. Null for a layer with no rope.
  const float *q_norm, *k_norm;  // May be null.
  uint32_t* cache;
  float* partials;     // [rows, query heads, splits, head_dim + 2]
  uint32_t* arrivals;  // [rows, query heads], zero between launches
  float* mixed;        // [rows, query heads, head_dim]
  uint32_t query_heads, kv_heads, head_dim, segments, splits;
  float eps;
};

constexpr int SEGMENT = 128, MOST_HEAD_DIM = 256;

__device__ __forceinline__ uint32_t* segment_of(const Attention& args, uint32_t sequence, uint32_t kv_head, uint32_t segment) {
  return args.cache + (size_t(sequence * args.kv_heads + kv_head) * args.segments + segment) * SEGMENT * args.head_dim;
}

__device__ __forceinline__ float* head_of(const Attention& args, uint32_t row, uint32_t head) {
  return args.qkv + size_t(row * (args.query_heads + 2 * args.kv_heads) + head) * args.head_dim;
}

// A warp for each query head and key head of each row. Queries turn in place; keys and values go
// to the cache.
KERNEL(rotate_and_store, WARP, Attention) {
  __shared__ float turned[MOST_HEAD_DIM];
  const uint32_t heads = args.query_heads + args.kv_heads, row = blockIdx.x / heads, head = blockIdx.x % heads;
  const uint32_t pairs = args.head_dim / 2;
  const bool is_query = head < args.query_heads;
  const Place place = args.places[row];
  float* vector = head_of(args, row, head);

  const float* gains = is_query ? args.q_norm : args.k_norm;
  float squares = 0;
  for (uint32_t at = threadIdx.x; at < args.head_dim; at += WARP) squares = fmaf(vector[at], vector[at], squares);
  const float norm = 1 / sqrtf(over_warp(squares, Sum{}) / args.head_dim + args.eps);
  for (uint32_t at = threadIdx.x; at < pairs; at += WARP) {
    const float first = vector[at] * (gains ? norm * gains[at] : 1);
    const float second = vector[pairs + at] * (gains ? norm * gains[pairs + at] : 1);
    const float2 angle = args.angles ? args.angles[size_t(place.position) * pairs + at] : make_float2(0, 1);
    turned[at] = first * angle.y - second * angle.x;
    turned[pairs + at] = second * angle.y + first * angle.x;
  }
  __syncthreads();

  if (is_query) {
    for (uint32_t at = threadIdx.x; at < args.head_dim; at += WARP) vector[at] = turned[at] / sqrtf(args.head_dim);
    return;
  }
  uint32_t* keys = segment_of(args, place.sequence, head - args.query_heads, place.position / SEGMENT);
  const float* value = head_of(args, row, head + args.kv_heads);
  const uint32_t slot = place.position % SEGMENT;
  for (uint32_t pair = threadIdx.x; pair < pairs; pair += WARP) {
    keys[pair * SEGMENT + slot] = pack_halves(turned[2 * pair], turned[2 * pair + 1]);
    keys[(SEGMENT + slot) * pairs + pair] = pack_halves(value[2 * pair], value[2 * pair + 1]);
  }
}

// The last block to finish joins the splits, in their own order.
__device__ __forceinline__ void join_splits(const Attention& args, uint32_t query, uint32_t used) {
  __shared__ bool is_last;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) is_last = atomicInc(args.arrivals + query, used - 1) == used - 1;
  __syncthreads();
  if (!is_last) return;
  __threadfence();
  const uint32_t width = args.head_dim + 2;
  const volatile float* partials = args.partials + size_t(query) * args.splits * width;
  float best = -INFINITY;
  for (uint32_t split = 0; split < used; split++) best = fmaxf(best, partials[split * width + args.head_dim]);
  for (uint32_t at = threadIdx.x; at < args.head_dim; at += blockDim.x) {
    float sum = 0, total = 0;
    for (uint32_t split = 0; split < used; split++) {
      const volatile float* partial = partials + split * width;
      const float weight = expf(partial[args.head_dim] - best);
      sum = fmaf(weight, partial[at], sum);
      total = fmaf(weight, partial[args.head_dim + 1], total);
    }
    args.mixed[size_t(query) * args.head_dim + at] = sum / total;
  }
}

// A block for each split of each query head of each row, and a thread for each position of a segment.
KERNEL(attend, SEGMENT, Attention) {
  constexpr int WARPS = SEGMENT / WARP, PAIRS_PER_LANE = MOST_HEAD_DIM / 2 / WARP;
  __shared__ float asked[MOST_HEAD_DIM], weights[SEGMENT], of_warp[WARPS][MOST_HEAD_DIM];
  const uint32_t query = blockIdx.x / args.splits, split = blockIdx.x % args.splits;
  const uint32_t row = query / args.query_heads, head = query % args.query_heads;
  const Place place = args.places[row];
  const uint32_t segments = place.position / SEGMENT + 1, used = min(segments, args.splits);
  if (split >= used) return;
  const uint32_t pairs = args.head_dim / 2, warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  for (uint32_t at = threadIdx.x; at < args.head_dim; at += SEGMENT) asked[at] = head_of(args, row, head)[at];
  __syncthreads();

  float best = -INFINITY, total = 0;
  float2 sums[PAIRS_PER_LANE] = {};
  for (uint32_t segment = split; segment < segments; segment += args.splits) {
    const uint32_t* keys = segment_of(args, place.sequence, head / (args.query_heads / args.kv_heads), segment);
    const uint32_t* values = keys + SEGMENT * pairs;
    const uint32_t filled = min(place.position + 1 - segment * SEGMENT, uint32_t(SEGMENT));
    float score = threadIdx.x < filled ? 0 : -INFINITY;
    if (threadIdx.x < filled) {
#pragma unroll 16
      for (uint32_t pair = 0; pair < pairs; pair++) {
        const float2 key = unpack_halves(keys[pair * SEGMENT + threadIdx.x]);
        score = fmaf(key.y, asked[2 * pair + 1], fmaf(key.x, asked[2 * pair], score));
      }
    }
    const float new_best = fmaxf(best, over_block(score, Max{})), fade = expf(best - new_best);
    best = new_best;
    weights[threadIdx.x] = expf(score - best);
    total = fmaf(total, fade, over_block(weights[threadIdx.x], Sum{}));
#pragma unroll
    for (int own = 0; own < PAIRS_PER_LANE; own++) {
      const uint32_t pair = own * WARP + lane;
      sums[own] = make_float2(sums[own].x * fade, sums[own].y * fade);
      if (pair >= pairs) continue;
#pragma unroll 8
      for (uint32_t slot = warp; slot < filled; slot += WARPS) {
        const float2 value = unpack_halves(values[slot * pairs + pair]);
        sums[own] = make_float2(fmaf(weights[slot], value.x, sums[own].x), fmaf(weights[slot], value.y, sums[own].y));
      }
    }
  }
#pragma unroll
  for (int own = 0; own < PAIRS_PER_LANE; own++) {
    of_warp[warp][2 * (own * WARP + lane)] = sums[own].x;
    of_warp[warp][2 * (own * WARP + lane) + 1] = sums[own].y;
  }
  __syncthreads();

  float* partial = args.partials + size_t(blockIdx.x) * (args.head_dim + 2);
  for (uint32_t at = threadIdx.x; at < args.head_dim; at += SEGMENT) {
    float sum = 0;
    for (int from = 0; from < WARPS; from++) sum += of_warp[from][at];
    if (used == 1) {
      args.mixed[size_t(query) * args.head_dim + at] = sum / total;
    } else {
      partial[at] = sum;
    }
  }
  if (used == 1) return;
  if (threadIdx.x == 0) partial[args.head_dim] = best, partial[args.head_dim + 1] = total;
  join_splits(args, query, used);
}
