// Activations, and the kernels that take each row on its own.
#pragma once

enum Activation : uint32_t { SILU, GELU, SIGMOID };

__device__ __forceinline__ float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// GELU is in its approximation by tanh, and (1 + tanh(y)) / 2 is sigmoid(2 y).
__device__ __forceinline__ float activate(Activation activation, float x) {
  const float inner = activation == GELU ? 1.595769f * (x + 0.044715f * x * x * x) : x;
  return (activation == SIGMOID ? 1 : x) / (1 + expf(-inner));
}

constexpr int ROW_THREADS = 256;

struct Add {
  const float* rows;
  const float* gains;  // [width], the weight of an RMS norm. Null if there is no norm.
  float* results;
  uint32_t length, width;
  float eps, factor;
  uint32_t replaces, padding;
};

// A block for each row. Without a norm, the last may be short.
KERNEL(add_rows, ROW_THREADS, Add) {
  const uint32_t start = blockIdx.x * args.width, width = min(args.width, args.length - start);
  const float* row = args.rows + start;
  float norm = 1;
  if (args.gains) {
    float squares = 0;
    for (uint32_t at = threadIdx.x; at < width; at += blockDim.x) squares = fmaf(row[at], row[at], squares);
    norm = 1 / sqrtf(over_block(squares, Sum{}) / width + args.eps);
  }
  for (uint32_t at = threadIdx.x; at < width; at += blockDim.x) {
    float& result = args.results[start + at];
    result = ((args.replaces ? 0 : result) + row[at] * norm * (args.gains ? args.gains[at] : 1)) * args.factor;
  }
}

struct SoftCap {
  float* logits;
  uint32_t length;
  float cap;
};

KERNEL(soft_cap, ROW_THREADS, SoftCap) {
  const uint32_t at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < args.length) args.logits[at] = args.cap * tanhf(args.logits[at] / args.cap);
}
