// The gated delta net. `DeltaNetStep` in `device/mixers.rs` has the formulas.
#pragma once

constexpr int MOST_STATE_DIM = 128;
constexpr float LENGTH_EPS = 1e-6f;

struct DeltaNet {
  const float* inputs;       // [kernel - 1 + rows, channels + 2 * value heads]
  const float* convolution;  // [kernel, channels]
  const float *decay_scales, *decay_biases, *gains;
  float* state;    // [value head, key_dim, value_dim]
  float* results;  // [rows - unwanted, value heads, value_dim]
  uint32_t key_heads, value_heads, key_dim, value_dim, kernel, key_heads_cycle, rows, committed, unwanted;
  float eps;
};

// A block for each value head. Two neighbouring threads keep one column of its matrix in registers through
// all the rows, and take its cells in turn.
KERNEL(delta_net, 2 * MOST_STATE_DIM, DeltaNet) {
  constexpr int CELLS = MOST_STATE_DIM / 2;
  __shared__ float query[MOST_STATE_DIM], key[MOST_STATE_DIM];
  const uint32_t head = blockIdx.x, own = threadIdx.x / 2, side = threadIdx.x % 2, all_keys = args.key_heads * args.key_dim;
  const uint32_t channels = 2 * all_keys + args.value_heads * args.value_dim, width = channels + 2 * args.value_heads;
  const uint32_t key_head = args.key_heads_cycle ? head % args.key_heads : head / (args.value_heads / args.key_heads);
  const bool has_key = own < args.key_dim, has_value = own < args.value_dim;
  float* stored = args.state + (size_t(head) * args.key_dim + side) * args.value_dim + own;
  const uint32_t cells = has_value ? (args.key_dim + 1 - side) / 2 : 0;
  float column[CELLS];
#pragma unroll
  for (int at = 0; at < CELLS; at++) column[at] = uint32_t(at) < cells ? stored[2 * at * args.value_dim] : 0;

#pragma unroll 1
  for (uint32_t row = 0; row < args.rows; row++) {
    const float* window = args.inputs + size_t(row) * width;
    const auto convolved = [&](uint32_t channel) {
      float sum = 0;
      for (uint32_t tap = 0; tap < args.kernel; tap++) {
        sum = fmaf(args.convolution[tap * channels + channel], window[tap * width + channel], sum);
      }
      return activate(SILU, sum);
    };
    // One of the two threads takes the query, and the other the key.
    const float number = has_key ? convolved(side * all_keys + key_head * args.key_dim + own) : 0;
    const float value = has_value ? convolved(2 * all_keys + head * args.value_dim + own) : 0;
    // Each reduction has a barrier, so no thread still reads the last row's query and key.
    const float of_query = over_block(side ? 0 : number * number, Sum{}), of_key = over_block(side ? number * number : 0, Sum{});
    (side ? key : query)[own] = number / sqrtf(side ? of_key + LENGTH_EPS : (of_query + LENGTH_EPS) * args.key_dim);
    __syncthreads();

    const float* rates = window + (args.kernel - 1) * width + channels;
    const float biased = rates[args.value_heads + head] + args.decay_biases[head];
    const float decay = expf(args.decay_scales[head] * (fmaxf(biased, 0) + log1pf(expf(-fabsf(biased)))));
    float by_key = 0, result = 0;
#pragma unroll
    for (int at = 0; at < CELLS; at++) by_key = fmaf(key[2 * at + side], column[at] *= decay, by_key);
    const float delta = sigmoid(rates[head]) * (value - (by_key + __shfl_xor_sync(ALL_LANES, by_key, 1)));
    // With this between them, the compiler reads the keys again and does not hold them in registers.
    __syncthreads();
#pragma unroll
    for (int at = 0; at < CELLS; at++) {
      column[at] = fmaf(key[2 * at + side], delta, column[at]);
      result = fmaf(query[2 * at + side], column[at], result);
    }
    result += __shfl_xor_sync(ALL_LANES, result, 1);

    const float norm = 1 / sqrtf(over_block(side ? 0 : result * result, Sum{}) / args.value_dim + args.eps);
    if (has_value && side == 0 && row >= args.unwanted) {
      args.results[(size_t(row - args.unwanted) * args.value_heads + head) * args.value_dim + own] = result * norm * args.gains[own];
    }
    if (row + 1 != args.committed) continue;
#pragma unroll
    for (int at = 0; at < CELLS; at++) {
      if (uint32_t(at) < cells) stored[2 * at * args.value_dim] = column[at];
    }
  }
}
