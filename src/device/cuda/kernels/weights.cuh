// Reading weights from their panels (`device/panels`), and turning them into f16.
//
// A lane takes four outputs and eight inputs of a tile. Fetching is apart from unpacking, so that
// the next tiles can be on their way while this one is multiplied. A format is known when the
// kernel is compiled, so neither step has a branch.
#pragma once

constexpr int LANES = 16, LINE = 64;

// For each pair of inputs, a pair of f16 for each of the four outputs.
struct Weights {
  uint4 pairs[4];
};

template <class T>
__device__ __forceinline__ T load(const void* address) {
  return __ldg(static_cast<const T*>(address));
}

__device__ __forceinline__ uint32_t word(uint4 words, int index) {
  return index == 0 ? words.x : index == 1 ? words.y : index == 2 ? words.z : words.w;
}

// A line is [output][2 inputs] of f16.
struct Plain {
  using Fetched = Weights;
  static constexpr int TILES_AHEAD = 1;

  static __device__ __forceinline__ Fetched fetch(const uint8_t* panel, uint32_t tile, uint32_t output, uint32_t part) {
    const uint8_t* lines = panel + (tile * TILE / 2 + 4 * part) * LINE + 4 * output;
    return {{load<uint4>(lines), load<uint4>(lines + LINE), load<uint4>(lines + 2 * LINE), load<uint4>(lines + 3 * LINE)}};
  }

  static __device__ __forceinline__ Weights unpack(const Fetched& fetched, uint32_t) { return fetched; }
};

// With factors, eight tiles make a block and share its header.
template <int BITS, bool HAS_FACTORS, bool HAS_MINIMUMS>
struct Quantised {
  struct Fetched {
    uint4 first, second;
    uint2 scales, minimums;
    uint32_t on_scales, on_minimums;
  };
  static constexpr int TILES_AHEAD = 2;
  static constexpr uint32_t ONES = 0x01010101, TILES = HAS_FACTORS ? 8 : 1;
  static constexpr uint32_t HEADER_BYTES = (HAS_MINIMUMS ? 4 : 2) * LANES, FACTOR_BYTES = HAS_FACTORS ? 2 * LANES : 0;
  static constexpr uint32_t TILE_BYTES = FACTOR_BYTES + BITS * LINE;

  static __device__ __forceinline__ Fetched fetch(const uint8_t* panel, uint32_t tile, uint32_t output, uint32_t part) {
    const uint8_t* header = panel + tile / TILES * (HEADER_BYTES + TILES * TILE_BYTES);
    const uint8_t* factors = header + HEADER_BYTES + tile % TILES * TILE_BYTES;
    const uint8_t* lines = factors + FACTOR_BYTES + 4 * output;
    Fetched fetched = {};
    fetched.first = load<uint4>(lines + (BITS == 8 ? 2 * part : part) * LINE);
    if (BITS > 4) fetched.second = load<uint4>(lines + (BITS == 8 ? 2 * part + 1 : 4 + part * (BITS - 4) / 4) * LINE);
    fetched.scales = load<uint2>(header + 2 * output);
    if (HAS_MINIMUMS) fetched.minimums = load<uint2>(header + 2 * (LANES + output));
    if (HAS_FACTORS) fetched.on_scales = load<uint32_t>(factors + output + (BITS == 6 ? part / 2 * LANES : 0));
    if (HAS_FACTORS && HAS_MINIMUMS) fetched.on_minimums = load<uint32_t>(factors + output + LANES);
    return fetched;
  }

  // One of four f16, twice over, times one of four signed bytes and a sign if the format has factors.
  static __device__ __forceinline__ uint32_t doubled(uint2 halves, uint32_t factors, int index, float sign) {
    const uint32_t pair = index < 2 ? halves.x : halves.y;
    if (!HAS_FACTORS) return __byte_perm(pair, 0, index % 2 ? 0x3232 : 0x1010);
    const float2 floats = unpack_halves(pair);
    const float value = (index % 2 ? floats.y : floats.x) * int8_t(factors >> 8 * index) * sign;
    return pack_halves(value, value);
  }

  static __device__ __forceinline__ Weights unpack(const Fetched& fetched, uint32_t part) {
    // The f16 with the bits 0x6400 + code is 1024 + code. Without minimums, the middle code is zero.
    constexpr uint32_t ONE = 0x3c003c00, LESS_ZERO = 0x00010001 * (0xe400u + (HAS_MINIMUMS ? 0 : 1 << (BITS - 1)));
    uint32_t pairs[4][4];
#pragma unroll
    for (int output = 0; output < 4; output++) {
      const uint32_t scale = doubled(fetched.scales, fetched.on_scales, output, 1);
      const uint32_t offset = HAS_MINIMUMS ? doubled(fetched.minimums, fetched.on_minimums, output, -1) : 0;
#pragma unroll
      for (int step = 0; step < 2; step++) {
        uint32_t codes = word(step ? fetched.second : fetched.first, output) ^ 0x80 * ONES;
        if (BITS < 8) codes = word(fetched.first, output) >> 4 * step & 15 * ONES;
        if (BITS == 5 || BITS == 6) {
          const uint32_t high = word(fetched.second, output) >> (2 * part + step) * (BITS - 4) % 8;
          codes |= (high & ((1 << (BITS - 4)) - 1) * ONES) << 4;
        }
#pragma unroll
        for (int pair = 0; pair < 2; pair++) {
          // 8-bit codes are stored with a pair's bytes apart, and the others with them side by side.
          const uint32_t bytes = BITS == 8 ? (pair ? 0x4341 : 0x4240) : (pair ? 0x4342 : 0x4140);
          const uint32_t code = fma_halves(__byte_perm(codes, 0x64, bytes), ONE, LESS_ZERO);
          pairs[2 * step + pair][output] = fma_halves(code, scale, offset);
        }
      }
    }
    Weights weights;
#pragma unroll
    for (int pair = 0; pair < 4; pair++) weights.pairs[pair] = make_uint4(pairs[pair][0], pairs[pair][1], pairs[pair][2], pairs[pair][3]);
    return weights;
  }
};
