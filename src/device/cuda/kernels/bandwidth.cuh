// Reads memory as fast as it can be read, for the benchmark to measure decoding against.
#pragma once

struct ReadAll {
  const uint4* words;
  uint32_t* sink;
  uint64_t count;
};

KERNEL(read_all, 256, ReadAll) {
  uint32_t seen = 0;
#pragma unroll 8
  for (uint64_t at = uint64_t(blockIdx.x) * blockDim.x + threadIdx.x; at < args.count; at += gridDim.x * blockDim.x) {
    const uint4 words = __ldg(args.words + at);
    seen |= words.x | words.y | words.z | words.w;
  }
  // The memory holds zeros, but the compiler cannot know that.
  if (seen) *args.sink = seen;
}
