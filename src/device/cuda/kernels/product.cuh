// Rows times a weight matrix, with an RMS norm before it and a gate or a residual after.
//
// Weights lie in the CPU's panels (`cpu/kernel.rs`, `cpu/tiles.rs`). A block takes a panel from
// each half of the outputs, and its warps share out the inputs. Every row count runs on tensor
// cores, eight rows to a set. A row is one column of B, so it never meets its neighbours, and
// prefill gives the bits that decoding gives.
#pragma once

enum Write : uint32_t { REPLACE, ADD, GATED, GATED_BY_RESULTS };

struct Product {
  const uint8_t* weights;
  const float* rows;    // [count, inputs]
  const float* gains;   // [inputs], the norm's weight. May be null.
  const float* scales;  // [outputs]. May be null.
  const float* biases;  // [outputs]. May be null.
  float* results;       // [count, width], of which this matrix has the columns from `first`
  uint32_t outputs, inputs, panel_bytes, count, first, width;
  Write write;
  uint32_t tiles_per_block, has_minimums, is_normed;
  float eps;
  uint32_t padding;
};

constexpr int LANES = 16, LINE = 64, TILE = 32, SET = 8, MOST_WARPS = 16;

// An input goes in as two f16, which together hold 22 bits. The scale keeps the largest
// activations of real models in range, and the remainder is scaled up to stay clear of underflow.
constexpr float INPUT_SCALE = 1.0f / 16, REMAINDER_SCALE = 2048;

// One lane's share of a set of rows: it feeds one row, and sums four outputs of two rows.
struct Sums {
  float high[2][4] = {}, low[2][4] = {}, squares = 0;

  // `weights` has a pair of f16 for each of four outputs.
  __device__ __forceinline__ void add(uint4 weights, float2 inputs, float2 gains) {
    squares = fmaf(inputs.y, inputs.y, fmaf(inputs.x, inputs.x, squares));
    const float x = inputs.x * gains.x * INPUT_SCALE, y = inputs.y * gains.y * INPUT_SCALE;
    const uint32_t rounded = pack_halves(x, y);
    const float2 kept = unpack_halves(rounded);
    const uint32_t rest = pack_halves((x - kept.x) * REMAINDER_SCALE, (y - kept.y) * REMAINDER_SCALE);
    multiply_add(high[0], weights.x, weights.y, rounded);
    multiply_add(high[1], weights.z, weights.w, rounded);
    multiply_add(low[0], weights.x, weights.y, rest);
    multiply_add(low[1], weights.z, weights.w, rest);
  }
};

template <class T>
__device__ __forceinline__ T load(const void* address) {
  return __ldg(static_cast<const T*>(address));
}

// Two neighbours from an even index of a vector, with zeros past its end.
__device__ __forceinline__ float2 load_pair(const float* vector, uint32_t index, uint32_t length) {
  if (index >= length) return make_float2(0, 0);
  if (length % 2 == 0) return load<float2>(vector + index);
  return make_float2(vector[index], index + 1 < length ? vector[index + 1] : 0);
}

// What a lane reads: four outputs of one panel, and one row of each set.
template <int SETS>
struct Lane {
  const Product& args;
  const uint8_t* panel;
  uint32_t output, part, row;
  Sums sets[SETS] = {};

  // For the inputs `first` and `first + 1`.
  __device__ __forceinline__ void add(uint4 weights, uint32_t first) {
    const float2 gains = args.gains ? load_pair(args.gains, first, args.inputs) : make_float2(1, 1);
#pragma unroll
    for (int set = 0; set < SETS; set++) {
      const uint32_t own = row + set * SET;
      const float* inputs = args.rows + size_t(min(own, args.count - 1)) * args.inputs;
      sets[set].add(weights, load_pair(inputs, first, own < args.count ? args.inputs : 0), gains);
    }
  }

  __device__ __forceinline__ uint4 line(const uint8_t* lines, uint32_t index) const {
    return load<uint4>(lines + size_t(index) * LINE + 4 * output);
  }
};

// A line is [output][2 inputs] of f16. Four loads are in flight before the first is used.
template <int SETS>
__device__ __forceinline__ void sum_plain(Lane<SETS>& lane) {
  constexpr int LOADS = 4;
  const uint32_t lines = lane.args.panel_bytes / LINE, stride = blockDim.x / WARP * 4 * LOADS;
  for (uint32_t start = threadIdx.x / WARP * 4 * LOADS; start < lines; start += stride) {
    uint4 weights[LOADS];
#pragma unroll
    for (int turn = 0; turn < LOADS; turn++) {
      const uint32_t line = start + 4 * turn + lane.part;
      weights[turn] = line < lines ? lane.line(lane.panel, line) : make_uint4(0, 0, 0, 0);
    }
#pragma unroll
    for (int turn = 0; turn < LOADS; turn++) lane.add(weights[turn], 2 * (start + 4 * turn + lane.part));
  }
}

__device__ __forceinline__ uint32_t word(uint4 words, int index) {
  return index == 0 ? words.x : index == 1 ? words.y : index == 2 ? words.z : words.w;
}

// One of four f16, times one of four signed bytes.
__device__ __forceinline__ float factored(uint2 halves, uint32_t factors, int index) {
  const float2 pair = unpack_halves(index < 2 ? halves.x : halves.y);
  return (index % 2 ? pair.y : pair.x) * int8_t(factors >> 8 * index);
}

// A lane takes two steps of a tile, which is eight inputs, and turns their codes into f16.
template <int BITS, int SETS>
__device__ __forceinline__ void sum_tiled(Lane<SETS>& lane) {
  constexpr uint32_t ONES = 0x01010101;
  const uint32_t tiles = lane.args.tiles_per_block, part = lane.part;
  const bool has_minimums = lane.args.has_minimums, has_factors = tiles > 1;
  const uint32_t header_bytes = (has_minimums ? 4 : 2) * LANES, factor_bytes = has_factors ? 2 * LANES : 0;
  const uint32_t tile_bytes = factor_bytes + BITS * LINE;
  // The f16 with the bits 0x6400 + code is 1024 + code. Without minimums, the middle code is zero.
  const float zero = -1024.0f - (has_minimums ? 0 : 1 << (BITS - 1));
  const uint32_t one = pack_halves(1, 1), less_zero = pack_halves(zero, zero);

  for (uint32_t index = threadIdx.x / WARP; index < lane.args.inputs / TILE; index += blockDim.x / WARP) {
    const uint32_t block = has_factors ? index / 8 : index;
    const uint8_t* header = lane.panel + block * (header_bytes + tiles * tile_bytes);
    const uint8_t* tile = header + header_bytes + (index - block * tiles) * tile_bytes;
    const uint8_t* lines = tile + factor_bytes;
    const uint4 first = lane.line(lines, BITS == 8 ? 2 * part : part);
    const uint4 second = BITS == 4 ? first : lane.line(lines, BITS == 8 ? 2 * part + 1 : 4 + part * (BITS - 4) / 4);
    const uint2 scales = load<uint2>(header + 2 * lane.output);
    const uint2 minimums = has_minimums ? load<uint2>(header + 2 * (LANES + lane.output)) : make_uint2(0, 0);
    const uint8_t* factors = tile + lane.output;
    const uint32_t on_scales = has_factors ? load<uint32_t>(factors + (BITS == 6 ? part / 2 * LANES : 0)) : ONES;
    const uint32_t on_minimums = has_factors ? load<uint32_t>(factors + LANES) : ONES;

    uint32_t pairs[4][4];
#pragma unroll
    for (int output = 0; output < 4; output++) {
      const float scale = factored(scales, on_scales, output);
      const float offset = factored(minimums, on_minimums, output) * (has_factors ? -1 : 1);
#pragma unroll
      for (int step = 0; step < 2; step++) {
        uint32_t codes = word(step ? second : first, output) ^ 0x80 * ONES;
        if (BITS < 8) {
          const uint32_t high = word(second, output) >> (2 * part + step) * (BITS - 4) % 8;
          codes = (word(first, output) >> 4 * step & 15 * ONES) | (high & ((1 << (BITS - 4)) - 1) * ONES) << 4;
          // Into the order that 8-bit codes are stored in.
          codes = __byte_perm(codes, 0, 0x3120);
        }
#pragma unroll
        for (int pair = 0; pair < 2; pair++) {
          const uint32_t code = fma_halves((codes >> 8 * pair & 0x00ff00ff) | 0x64006400, one, less_zero);
          pairs[2 * step + pair][output] = fma_halves(code, pack_halves(scale, scale), pack_halves(offset, offset));
        }
      }
    }
#pragma unroll
    for (int pair = 0; pair < 4; pair++) {
      const uint4 weights = make_uint4(pairs[pair][0], pairs[pair][1], pairs[pair][2], pairs[pair][3]);
      lane.add(weights, index * TILE + 8 * part + 2 * pair);
    }
  }
}

__device__ __forceinline__ float silu(float x) { return x / (1 + expf(-x)); }

// Adds up the warps' sums of one set, first warp to last, and writes the results.
__device__ __forceinline__ void finish(const Product& args, const Sums& sums, uint32_t group, uint32_t first_row) {
  __shared__ float partial[MOST_WARPS][SET][2 * LANES + 1], squares[MOST_WARPS][SET];
  const uint32_t warp = threadIdx.x / WARP, g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
  float square = sums.squares + __shfl_xor_sync(ALL_LANES, sums.squares, 1);
  square += __shfl_xor_sync(ALL_LANES, square, 2);
  __syncthreads();
  if (t == 0) squares[warp][g] = square;
#pragma unroll
  for (int at = 0; at < 8; at++) {
    const float sum = fmaf(sums.low[at / 4][at % 4], 1 / REMAINDER_SCALE, sums.high[at / 4][at % 4]);
    partial[warp][2 * t + at % 2][4 * g + at / 2] = sum;
  }
  __syncthreads();

  const uint32_t half = (args.outputs + 1) / 2;
  for (uint32_t cell = threadIdx.x; cell < SET * 2 * LANES; cell += blockDim.x) {
    const uint32_t row = cell / (2 * LANES), column = cell % (2 * LANES), side = column / LANES;
    const uint32_t within = group * LANES + column % LANES, output = side * half + within;
    if (first_row + row >= args.count || within >= half || output >= args.outputs) continue;
    if (args.write == GATED && side == 1) continue;
    float total = 0, partner = 0, square = 0;
    for (uint32_t warp = 0; warp < blockDim.x / WARP; warp++) {
      total += partial[warp][row][column];
      partner += partial[warp][row][column ^ LANES];
      square += squares[warp][row];
    }
    const float norm = (args.is_normed ? 1 / sqrtf(square / args.inputs + args.eps) : 1) / INPUT_SCALE;
    total = fmaf(total * norm, args.scales ? args.scales[output] : 1, args.biases ? args.biases[output] : 0);
    float& result = args.results[size_t(first_row + row) * args.width + args.first + output];
    switch (args.write) {
      case REPLACE: result = total; break;
      case ADD: result += total; break;
      case GATED: result = silu(total) * (partner * norm * (args.scales ? args.scales[half + output] : 1)); break;
      case GATED_BY_RESULTS: result = silu(result) * total; break;
    }
  }
}

// Blocks that share weights are neighbours, so that all but the first find them in the cache.
template <int BITS, int SETS>
__device__ __forceinline__ void product(const Product& args) {
  const uint32_t row_blocks = (args.count + SETS * SET - 1) / (SETS * SET), groups = gridDim.x / row_blocks;
  const uint32_t group = blockIdx.x / row_blocks, first_row = blockIdx.x % row_blocks * SETS * SET;
  const uint32_t g = threadIdx.x % WARP / 4;
  const uint8_t* panel = args.weights + size_t(g / 4 * groups + group) * args.panel_bytes;
  Lane<SETS> lane{args, panel, g % 4 * 4, threadIdx.x % 4, first_row + g};
  if constexpr (BITS == 16) {
    sum_plain(lane);
  } else {
    sum_tiled<BITS>(lane);
  }
#pragma unroll
  for (int set = 0; set < SETS; set++) finish(args, lane.sets[set], group, first_row + set * SET);
}

#define PRODUCTS(bits)                                                          \
  KERNEL(product_##bits##_few, MOST_WARPS * WARP, Product) { product<bits, 1>(args); } \
  KERNEL(product_##bits##_many, MOST_WARPS * WARP, Product) { product<bits, 3>(args); }

PRODUCTS(4)
PRODUCTS(5)
PRODUCTS(6)
PRODUCTS(8)
PRODUCTS(16)
