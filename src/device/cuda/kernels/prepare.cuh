// Turns rows into what the tensor cores take, once for all the blocks of a product.
//
// An input becomes two f16, which together hold 22 bits. Each row is first scaled by a power of two
// of its own, so that an activation of any size stays in range and no bit is lost by it.
#pragma once

struct Prepare {
  const float* rows;   // [count, inputs]
  const float* gains;  // [inputs], the weight of an RMS norm. Null if there is no norm.
  // [tile][half][row][part], each the rounded pair and the remainder of two pairs of inputs. A part
  // has eight inputs of a tile, four in each half. Inputs past the row's end are zeros.
  uint4* prepared;
  float* factors;  // [count], which undo the scaling and apply the norm
  uint32_t inputs, count;
  float eps;
  uint32_t padding;
};

constexpr int TILE = 32, PARTS = 4, PREPARING_THREADS = 256;
// The remainder is scaled up to stay clear of underflow.
constexpr float REMAINDER_SCALE = 2048;

__device__ __forceinline__ uint32_t prepared_index(uint32_t tile, uint32_t half, uint32_t row, uint32_t part, uint32_t count) {
  return ((2 * tile + half) * count + row) * PARTS + part;
}

__device__ __forceinline__ uint2 split_pair(float first, float second) {
  const uint32_t rounded = pack_halves(first, second);
  const float2 kept = unpack_halves(rounded);
  return make_uint2(rounded, pack_halves((first - kept.x) * REMAINDER_SCALE, (second - kept.y) * REMAINDER_SCALE));
}

// A block for each row.
KERNEL(prepare, PREPARING_THREADS, Prepare) {
  const float* row = args.rows + size_t(blockIdx.x) * args.inputs;
  const auto input = [&](uint32_t at) { return at < args.inputs ? row[at] * (args.gains ? args.gains[at] : 1) : 0; };
  float squares = 0, largest = 0;
#pragma unroll 4
  for (uint32_t at = threadIdx.x; at < args.inputs; at += blockDim.x) {
    squares = fmaf(row[at], row[at], squares);
    largest = fmaxf(largest, fabsf(input(at)));
  }
  squares = over_block(squares, Sum{});
  // With this biased exponent, the largest input lands between 2^13 and 2^14.
  const uint32_t exponent = max(__float_as_uint(over_block(largest, Max{})) >> 23, 14u) - 13;
  const float scale = __uint_as_float((254 - exponent) << 23);
  if (threadIdx.x == 0) {
    const float norm = args.gains ? 1 / sqrtf(squares / args.inputs + args.eps) : 1;
    args.factors[blockIdx.x] = norm * __uint_as_float(exponent << 23);
  }
  const uint32_t padded = (args.inputs + TILE - 1) / TILE * TILE;
  for (uint32_t at = 4 * threadIdx.x; at < padded; at += 4 * blockDim.x) {
    const uint2 first = split_pair(input(at) * scale, input(at + 1) * scale);
    const uint2 second = split_pair(input(at + 2) * scale, input(at + 3) * scale);
    const uint32_t index = prepared_index(at / TILE, at / 4 % 2, blockIdx.x, at % TILE / 8, args.count);
    args.prepared[index] = make_uint4(first.x, first.y, second.x, second.y);
  }
}
