// A copy as a kernel, so that it can be part of a graph of launches.
#pragma once

struct Copy {
  const float* from;
  float* to;
  uint64_t count;
};

KERNEL(copy, 256, Copy) {
  const uint64_t at = uint64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (at < args.count) args.to[at] = args.from[at];
}
