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
  float* qkv;  // [rows, projected_heads, head_dim]
  const Place* places;
  const float2* angles;  // [position, rope_pairs] sines and cosines
  const float *q_norm, *k_norm;  // May be null.
  uint32_t* cache;
  float* partials;     // [rows, query heads, splits, head_dim + 2]
  uint32_t* arrivals;  // [rows, query heads], zero between launches
  float* mixed;        // [rows, query heads, head_dim]
  uint32_t query_heads, kv_heads, head_dim, segments, splits;
  float eps;
  // A block takes this many rows, which must be of one sequence, and this many of a KV head's queries.
  uint32_t rows, block_rows, block_heads;
  // A layer that reads another's cache projects only queries.
  uint32_t projected_heads, first_value_head, rope_pairs, window, norms_values;
  float scale;
  uint32_t padding;
};

constexpr int SEGMENT = 128, MOST_HEAD_DIM = 512;

__device__ __forceinline__ uint32_t* segment_of(const Attention& args, uint32_t sequence, uint32_t kv_head, uint32_t segment) {
  return args.cache + (size_t(sequence * args.kv_heads + kv_head) * args.segments + segment) * SEGMENT * args.head_dim;
}

__device__ __forceinline__ float* head_of(const Attention& args, uint32_t row, uint32_t head) {
  return args.qkv + size_t(row * args.projected_heads + head) * args.head_dim;
}

__device__ __forceinline__ float inverse_rms(const Attention& args, const float* vector) {
  float squares = 0;
  for (uint32_t at = threadIdx.x; at < args.head_dim; at += WARP) squares = fmaf(vector[at], vector[at], squares);
  return 1 / sqrtf(over_warp(squares, Sum{}) / args.head_dim + args.eps);
}

__device__ __forceinline__ uint32_t first_visible(const Attention& args, uint32_t position) {
  return position + 1 - min(position + 1, args.window);
}

// A warp for each query head and key head of each row. Queries turn in place; keys and values go
// to the cache.
KERNEL(rotate_and_store, WARP, Attention) {
  __shared__ float turned[MOST_HEAD_DIM];
  const uint32_t heads = min(args.query_heads + args.kv_heads, args.projected_heads), row = blockIdx.x / heads, head = blockIdx.x % heads;
  const uint32_t pairs = args.head_dim / 2;
  const bool is_query = head < args.query_heads;
  const Place place = args.places[row];
  float* vector = head_of(args, row, head);

  const float* gains = is_query ? args.q_norm : args.k_norm;
  const float norm = inverse_rms(args, vector);
  const auto normed = [&](uint32_t at) { return vector[at] * (gains ? norm * gains[at] : 1); };
  for (uint32_t at = threadIdx.x; at < args.rope_pairs; at += WARP) {
    const float first = normed(at), second = normed(args.rope_pairs + at);
    const float2 angle = args.angles[size_t(place.position) * args.rope_pairs + at];
    turned[at] = first * angle.y - second * angle.x;
    turned[args.rope_pairs + at] = second * angle.y + first * angle.x;
  }
  for (uint32_t at = 2 * args.rope_pairs + threadIdx.x; at < args.head_dim; at += WARP) turned[at] = normed(at);
  __syncthreads();

  if (is_query) {
    for (uint32_t at = threadIdx.x; at < args.head_dim; at += WARP) vector[at] = turned[at] * args.scale;
    return;
  }
  uint32_t* keys = segment_of(args, place.sequence, head - args.query_heads, place.position / SEGMENT);
  const float* value = head_of(args, row, args.first_value_head + head - args.query_heads);
  const float value_norm = args.norms_values ? inverse_rms(args, value) : 1;
  const uint32_t slot = place.position % SEGMENT;
  for (uint32_t pair = threadIdx.x; pair < pairs; pair += WARP) {
    keys[pair * SEGMENT + slot] = pack_halves(turned[2 * pair], turned[2 * pair + 1]);
    keys[(SEGMENT + slot) * pairs + pair] = pack_halves(value[2 * pair] * value_norm, value[2 * pair + 1] * value_norm);
  }
}

// The last block to finish joins the splits, in their own order.
__device__ __forceinline__ void join_splits(const Attention& args, uint32_t query, uint32_t used) {
  if (!is_last_to_arrive(args.arrivals + query, used)) return;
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

// Some slots of a segment.
struct Slots {
  uint32_t first, end;
};

// What a block keeps of each of its queries.
struct Query {
  uint32_t index;  // in [rows, query heads]
  uint32_t first, length;  // It sees the positions from `first` up to `length`, which is 0 if the block has fewer queries.
  // The running softmax, and the factor by which the latest segment lowered what came before it.
  float best, total, fade;

  __device__ __forceinline__ Slots sees_of(uint32_t segment) const {
    const auto within = [&](uint32_t position) { return min(position - min(position, segment * SEGMENT), uint32_t(SEGMENT)); };
    return {within(first), within(length)};
  }
};

// A warp turns one query's scores for a segment into weights.
__device__ __forceinline__ void weigh(Query& query, float* scores, Slots seen) {
  const uint32_t lane = threadIdx.x % WARP;
  const float old_best = query.best, old_total = query.total;
  float best = old_best, total = 0;
  for (uint32_t slot = seen.first + lane; slot < seen.end; slot += WARP) best = fmaxf(best, scores[slot]);
  best = over_warp(best, Max{});
  for (uint32_t slot = seen.first + lane; slot < seen.end; slot += WARP) total += scores[slot] = expf(scores[slot] - best);
  total = over_warp(total, Sum{});
  if (lane == 0) {
    query.fade = seen.first < seen.end ? expf(old_best - best) : 1;
    query.total = fmaf(old_total, query.fade, total);
    query.best = best;
  }
}

// A block for each split of some queries that share a KV head, so that they share each read of the
// cache. A thread takes a position of a segment for the scores, and then dimensions for the values.
// A position that a query does not see is skipped, because it may hold anything.
template <int WIDEST, int MOST_QUERIES>
__device__ __forceinline__ void attend_heads(const Attention& args) {
  constexpr int WARPS = SEGMENT / WARP, PAIRS_PER_LANE = WIDEST / 2 / WARP;
  __shared__ float2 asked[MOST_QUERIES][WIDEST / 2], of_warp[WARPS][WIDEST / 2];
  __shared__ float weights[MOST_QUERIES][SEGMENT];
  __shared__ Query queries[MOST_QUERIES];
  const uint32_t sharing = args.query_heads / args.kv_heads, head_blocks = (sharing + args.block_heads - 1) / args.block_heads;
  const uint32_t split = blockIdx.x % args.splits, of_split = blockIdx.x / args.splits;
  const uint32_t first_head = of_split % head_blocks * args.block_heads, kv_head = of_split / head_blocks % args.kv_heads;
  const uint32_t first_row = of_split / head_blocks / args.kv_heads * args.block_rows;
  const uint32_t rows = min(args.block_rows, args.rows - first_row), heads = min(args.block_heads, sharing - first_head);
  const uint32_t count = rows * heads, pairs = args.head_dim / 2, warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  // A sequence's rows rise, so the last sees all that any does.
  const Place last = args.places[first_row + rows - 1];
  if (split * SEGMENT > last.position) return;

  for (uint32_t own = 0; own < MOST_QUERIES; own++) {
    const uint32_t row = first_row + min(own, count - 1) / heads, head = kv_head * sharing + first_head + own % heads;
    const float* vector = head_of(args, row, head);
    for (uint32_t pair = threadIdx.x; pair < pairs; pair += SEGMENT) asked[own][pair] = make_float2(vector[2 * pair], vector[2 * pair + 1]);
    if (threadIdx.x == 0) {
      const uint32_t position = args.places[row].position;
      queries[own] = {row * args.query_heads + head, first_visible(args, position), own < count ? position + 1 : 0, -INFINITY, 0, 1};
    }
  }
  __syncthreads();
  float2 sums[MOST_QUERIES][PAIRS_PER_LANE] = {};
  for (uint32_t segment = split; segment * SEGMENT <= last.position; segment += args.splits) {
    if (segment < queries[0].first / SEGMENT) continue;
    const uint32_t* keys = segment_of(args, last.sequence, kv_head, segment);
    const uint32_t* values = keys + SEGMENT * pairs;
    const uint32_t filled = min(last.position + 1 - segment * SEGMENT, uint32_t(SEGMENT));
    __syncthreads();
    if (threadIdx.x < filled) {
      float scores[MOST_QUERIES] = {};
#pragma unroll 8
      for (uint32_t pair = 0; pair < pairs; pair++) {
        const float2 key = unpack_halves(keys[pair * SEGMENT + threadIdx.x]);
#pragma unroll
        for (int own = 0; own < MOST_QUERIES; own++) {
          scores[own] = fmaf(key.y, asked[own][pair].y, fmaf(key.x, asked[own][pair].x, scores[own]));
        }
      }
#pragma unroll
      for (int own = 0; own < MOST_QUERIES; own++) weights[own][threadIdx.x] = scores[own];
    }
    __syncthreads();
    for (uint32_t own = warp; own < count; own += WARPS) weigh(queries[own], weights[own], queries[own].sees_of(segment));
    __syncthreads();

    Slots seen[MOST_QUERIES];
#pragma unroll
    for (int own = 0; own < MOST_QUERIES; own++) seen[own] = queries[own].sees_of(segment);
#pragma unroll
    for (int turn = 0; turn < PAIRS_PER_LANE; turn++) {
      const uint32_t pair = turn * WARP + lane;
      if (pair >= pairs) continue;
#pragma unroll
      for (int own = 0; own < MOST_QUERIES; own++) {
        sums[own][turn] = make_float2(sums[own][turn].x * queries[own].fade, sums[own][turn].y * queries[own].fade);
      }
#pragma unroll 4
      for (uint32_t slot = warp; slot < filled; slot += WARPS) {
        const float2 value = unpack_halves(values[slot * pairs + pair]);
#pragma unroll
        for (int own = 0; own < MOST_QUERIES; own++) {
          float2& sum = sums[own][turn];
          const float weight = weights[own][slot];
          if (slot >= seen[own].first && slot < seen[own].end) sum = make_float2(fmaf(weight, value.x, sum.x), fmaf(weight, value.y, sum.y));
        }
      }
    }
  }

#pragma unroll
  for (int own = 0; own < MOST_QUERIES; own++) {
    const Query query = queries[own];
    const uint32_t used = min((query.length + SEGMENT - 1) / SEGMENT, args.splits);
    if (split >= used) continue;
    __syncthreads();
#pragma unroll
    for (int turn = 0; turn < PAIRS_PER_LANE; turn++) of_warp[warp][turn * WARP + lane] = sums[own][turn];
    __syncthreads();
    float* partial = args.partials + (size_t(query.index) * args.splits + split) * (args.head_dim + 2);
    for (uint32_t at = threadIdx.x; at < args.head_dim; at += SEGMENT) {
      float sum = 0;
      for (int from = 0; from < WARPS; from++) sum += at % 2 ? of_warp[from][at / 2].y : of_warp[from][at / 2].x;
      if (used == 1) {
        args.mixed[size_t(query.index) * args.head_dim + at] = sum / query.total;
      } else {
        partial[at] = sum;
      }
    }
    if (threadIdx.x == 0) partial[args.head_dim] = query.best, partial[args.head_dim + 1] = query.total;
  }
  for (uint32_t own = 0; own < count; own++) {
    const uint32_t used = min((queries[own].length + SEGMENT - 1) / SEGMENT, args.splits);
    if (used > 1 && split < used) join_splits(args, queries[own].index, used);
  }
}

KERNEL(attend, SEGMENT, Attention) { attend_heads<MOST_HEAD_DIM / 2, 8>(args); }
KERNEL(attend_wide, SEGMENT, Attention) { attend_heads<MOST_HEAD_DIM, 4>(args); }
