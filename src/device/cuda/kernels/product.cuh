// Prepared rows times a weight matrix, with a gate or a residual after.
//
// A group is a panel from each half of the outputs. Every row count runs on tensor cores, eight rows
// to a set. A row is one column of B, so it never meets its neighbours.
//
// The inputs are cut into splits, which go to different blocks, and each split into slices. Both
// counts depend on the matrix alone. A slice is summed first tile to last, then a split's slices in
// order, and then the splits in order. Both kernels keep to that, so prefill gives decoding's bits.
#pragma once

enum Write : uint32_t { REPLACE, ADD, GATED, GATED_BY_RESULTS, GATE };

struct Product {
  const uint8_t* weights;
  const uint4* prepared;  // As `prepare.cuh` leaves them, and `factors` too.
  const float* factors;
  const float* scales;  // [outputs]. May be null.
  const float* biases;  // [outputs]. May be null.
  float* results;       // [count, width], of which this matrix has the columns from `first`
  float* partials;      // Each block's sums, if there are several splits.
  uint32_t* arrivals;   // One for the blocks that share outputs and rows. Zero between launches.
  // With sets, `weights` and `scales` hold one matrix for each expert, the results have a row for each
  // pair, and there is one split. This many pairs in a row share a prepared row.
  const ExpertSet* sets;
  uint32_t pairs_per_row;
  uint32_t outputs, groups, tiles, panel_bytes, splits, slices, count, first, width;
  Write write;
  Activation activation;
};

// The rows that a block takes: a run of them, or the pairs of a set.
struct BlockRows {
  const ExpertSet* set;
  uint32_t first, count;

  __device__ __forceinline__ uint32_t expert() const { return set ? set->expert : 0; }
  __device__ __forceinline__ uint32_t result(uint32_t index) const { return set ? set->pairs[index] : first + index; }
  __device__ __forceinline__ uint32_t input(const Product& args, uint32_t index) const {
    return set ? set->pairs[index] / args.pairs_per_row : first + index;
  }
};

constexpr int GROUP = 2 * LANES, MOST_SLICES = 8;
// What a block of the kernel for many rows takes.
constexpr int MANY_GROUPS = 4, MANY_SETS = 4;

// One lane's share of a set of rows: it feeds one row, and sums four outputs of two rows.
struct Sums {
  float high[2][4] = {}, low[2][4] = {};

  __device__ __forceinline__ void add(const Weights& weights, uint4 first_half, uint4 second_half) {
#pragma unroll
    for (int pair = 0; pair < 4; pair++) {
      const uint4 own = weights.pairs[pair], inputs = pair < 2 ? first_half : second_half;
      const uint32_t rounded = pair % 2 ? inputs.z : inputs.x, remainder = pair % 2 ? inputs.w : inputs.y;
      multiply_add(high[0], own.x, own.y, rounded);
      multiply_add(high[1], own.z, own.w, rounded);
      multiply_add(low[0], own.x, own.y, remainder);
      multiply_add(low[1], own.z, own.w, remainder);
    }
  }

  __device__ __forceinline__ float at(int cell) const {
    return fmaf(low[cell / 4][cell % 4], 1 / REMAINDER_SCALE, high[cell / 4][cell % 4]);
  }

  // Where a lane's cell stands within its set and its group.
  static __device__ __forceinline__ uint32_t row_of(int cell) { return threadIdx.x % 4 * 2 + cell % 2; }
  static __device__ __forceinline__ uint32_t column_of(int cell) { return threadIdx.x % WARP / 4 * 4 + cell / 2; }
};

__device__ __forceinline__ uint32_t first_tile(const Product& args, uint32_t split, uint32_t slice) {
  return args.tiles * (split * args.slices + slice) / (args.splits * args.slices);
}

// A lane's weights, tile after tile, with the next ones always on their way. Past the last tile it
// fetches that one again, which costs no branch.
template <class Format>
struct WeightStream {
  const uint8_t* panel;
  uint32_t next, last;
  typename Format::Fetched queue[Format::TILES_AHEAD];

  __device__ __forceinline__ WeightStream(const Product& args, uint32_t expert, uint32_t group, uint32_t first, uint32_t end)
      : panel(args.weights + size_t((2 * expert + threadIdx.x % WARP / 16) * args.groups + group) * args.panel_bytes),
        next(first),
        last(end - 1) {
#pragma unroll
    for (int ahead = 0; ahead < Format::TILES_AHEAD; ahead++) queue[ahead] = fetch();
  }

  __device__ __forceinline__ typename Format::Fetched fetch() {
    return Format::fetch(panel, min(next++, last), threadIdx.x % 16 / 4 * 4, threadIdx.x % PARTS);
  }

  __device__ __forceinline__ Weights take() {
    const typename Format::Fetched oldest = queue[0];
#pragma unroll
    for (int ahead = 1; ahead < Format::TILES_AHEAD; ahead++) queue[ahead - 1] = queue[ahead];
    queue[Format::TILES_AHEAD - 1] = fetch();
    return Format::unpack(oldest, threadIdx.x % PARTS);
  }
};

// `sums` is this block's [rows][columns + 1]. The last block of the splits adds up all of theirs.
__device__ __forceinline__ void finish(const Product& args, float* sums, uint32_t rows, uint32_t columns, BlockRows own,
                                       uint32_t first_group) {
  const uint32_t cells = own.count * columns, owner = blockIdx.x / args.splits;
  const auto sum_at = [&](uint32_t cell) -> float& { return sums[cell + cell / columns]; };
  __syncthreads();
  if (args.splits > 1) {
    volatile float* partials = args.partials + size_t(owner) * args.splits * rows * columns;
    for (uint32_t cell = threadIdx.x; cell < cells; cell += blockDim.x) {
      partials[blockIdx.x % args.splits * rows * columns + cell] = sum_at(cell);
    }
    if (!is_last_to_arrive(args.arrivals + owner, args.splits)) return;
    for (uint32_t cell = threadIdx.x; cell < cells; cell += blockDim.x) {
      float total = 0;
      for (uint32_t split = 0; split < args.splits; split++) total += partials[split * rows * columns + cell];
      sum_at(cell) = total;
    }
    __syncthreads();
  }

  const uint32_t half = (args.outputs + 1) / 2;
  const float* scales = args.scales ? args.scales + own.expert() * args.outputs : nullptr;
  for (uint32_t cell = threadIdx.x; cell < cells; cell += blockDim.x) {
    const uint32_t row = cell / columns, column = cell % columns, side = column % GROUP / LANES;
    const uint32_t within = (first_group + column / GROUP) * LANES + column % LANES, output = side * half + within;
    if (within >= half || output >= args.outputs || (args.write == GATED && side == 1)) continue;
    const float factor = args.factors[own.input(args, row)];
    const float total = fmaf(sum_at(cell) * factor, scales ? scales[output] : 1, args.biases ? args.biases[output] : 0);
    float& result = args.results[size_t(own.result(row)) * args.width + args.first + output];
    switch (args.write) {
      case REPLACE: result = total; break;
      case ADD: result += total; break;
      case GATED: result = activate(args.activation, total) * (sum_at(cell + LANES) * factor * (scales ? scales[half + output] : 1)); break;
      case GATED_BY_RESULTS: result = activate(args.activation, result) * total; break;
      case GATE: result *= activate(args.activation, total); break;
    }
  }
}

// Up to one set of rows, where reading the weights is the cost. A block takes a split of one group,
// and each of its warps a slice.
template <class Format>
__device__ __forceinline__ void few_rows(const Product& args) {
  __shared__ float of_slice[MOST_SLICES][SET][GROUP + 1];
  const ExpertSet* set = args.sets ? args.sets + blockIdx.x / args.groups : nullptr;
  const BlockRows own = {set, 0, set ? set->count : args.count};
  if (own.count == 0) return;
  const uint32_t group = blockIdx.x / args.splits % args.groups, split = blockIdx.x % args.splits, slice = threadIdx.x / WARP;
  const uint32_t start = first_tile(args, split, slice), end = first_tile(args, split, slice + 1);
  // A lane without a row of its own repeats the last, and its sums are never written.
  const uint32_t row = own.input(args, min(threadIdx.x % WARP / PARTS, own.count - 1)), per_half = args.count * PARTS;
  const uint4* inputs = args.prepared + prepared_index(start, 0, row, threadIdx.x % PARTS, args.count);
  WeightStream<Format> weights(args, own.expert(), group, start, end);
  Sums sums;
#pragma unroll 2
  for (uint32_t tile = start; tile < end; tile++, inputs += 2 * per_half) {
    const uint4 first_half = __ldg(inputs), second_half = __ldg(inputs + per_half);
    sums.add(weights.take(), first_half, second_half);
  }
#pragma unroll
  for (int cell = 0; cell < 8; cell++) of_slice[slice][Sums::row_of(cell)][Sums::column_of(cell)] = sums.at(cell);
  __syncthreads();
  for (uint32_t cell = threadIdx.x; cell < SET * GROUP; cell += blockDim.x) {
    float total = 0;
    for (uint32_t from = 0; from < args.slices; from++) total += of_slice[from][cell / GROUP][cell % GROUP];
    of_slice[0][cell / GROUP][cell % GROUP] = total;
  }
  finish(args, &of_slice[0][0][0], SET, GROUP, own, group);
}

// Many rows, where reading them again for each group would be the cost. A block takes a split of
// several groups, one to a warp, and the warps share each tile of the rows in shared memory.
template <class Format>
__device__ __forceinline__ void many_rows(const Product& args) {
  constexpr int ROWS = MANY_SETS * SET, COLUMNS = MANY_GROUPS * GROUP;
  static_assert(ROWS * PARTS == MANY_GROUPS * WARP, "each thread brings one part of one row");
  __shared__ uint4 staged[2][2][ROWS * PARTS];
  __shared__ float block_sums[ROWS][COLUMNS + 1];
  // Blocks that share weights are neighbours, so that all but the first find them in the cache.
  const uint32_t row_blocks = (args.count + ROWS - 1) / ROWS, owner = blockIdx.x / args.splits, split = blockIdx.x % args.splits;
  const uint32_t first_group = owner / row_blocks * MANY_GROUPS, first_row = owner % row_blocks * ROWS;
  const uint32_t warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  const uint32_t start = first_tile(args, split, 0), end = first_tile(args, split, args.slices);
  const uint32_t row = min(first_row + threadIdx.x / PARTS, args.count - 1);
  const auto fetch = [&](uint32_t tile, uint32_t half) {
    return __ldg(args.prepared + prepared_index(min(tile, end - 1), half, row, threadIdx.x % PARTS, args.count));
  };
  WeightStream<Format> stream(args, 0, min(first_group + warp, args.groups - 1), start, end);
  uint4 first_half = fetch(start, 0), second_half = fetch(start, 1);
  float totals[MANY_SETS][8] = {};
  for (uint32_t slice = 0, tile = start; slice < args.slices; slice++) {
    Sums sets[MANY_SETS];
    for (const uint32_t slice_end = first_tile(args, split, slice + 1); tile < slice_end; tile++) {
      // Tiles take turns at two buffers, so one barrier keeps a writer off what is still being read.
      auto& halves = staged[tile % 2];
      halves[0][threadIdx.x] = first_half;
      halves[1][threadIdx.x] = second_half;
      first_half = fetch(tile + 1, 0);
      second_half = fetch(tile + 1, 1);
      const Weights weights = stream.take();
      __syncthreads();
#pragma unroll
      for (int set = 0; set < MANY_SETS; set++) sets[set].add(weights, halves[0][set * WARP + lane], halves[1][set * WARP + lane]);
    }
#pragma unroll
    for (int at = 0; at < MANY_SETS * 8; at++) totals[at / 8][at % 8] += sets[at / 8].at(at % 8);
  }
#pragma unroll
  for (int at = 0; at < MANY_SETS * 8; at++) {
    block_sums[at / 8 * SET + Sums::row_of(at % 8)][warp * GROUP + Sums::column_of(at % 8)] = totals[at / 8][at % 8];
  }
  finish(args, &block_sums[0][0], ROWS, COLUMNS, {nullptr, first_row, min(uint32_t(ROWS), args.count - first_row)}, first_group);
}

#define PRODUCTS(name, ...)                                                                             \
  KERNEL_FITTING(product_##name##_few, MOST_SLICES * WARP, 2, Product) { few_rows<__VA_ARGS__>(args); } \
  KERNEL_FITTING(product_##name##_many, MANY_GROUPS * WARP, 2, Product) { many_rows<__VA_ARGS__>(args); }

PRODUCTS(f16, Plain)
PRODUCTS(q4_0, Quantised<4, false, false>)
PRODUCTS(q4_1, Quantised<4, false, true>)
PRODUCTS(q4_k, Quantised<4, true, true>)
PRODUCTS(q5_0, Quantised<5, false, false>)
PRODUCTS(q5_1, Quantised<5, false, true>)
PRODUCTS(q5_k, Quantised<5, true, true>)
PRODUCTS(q6_k, Quantised<6, true, false>)
PRODUCTS(q8_0, Quantised<8, false, false>)
PRODUCTS(q8_k, Quantised<8, true, false>)
