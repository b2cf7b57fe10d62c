// What a compact head needs beside matrix products. `draft/compact.rs` explains the method.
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

struct Standardise {
  const float *state, *mean, *deviation;
  float* result;
  uint64_t width;
};

// To unit RMS, and then to zero mean and unit deviation in each dimension.
KERNEL(standardise, 256, Standardise) {
  float squares = 0;
  for (uint32_t at = threadIdx.x; at < args.width; at += blockDim.x) squares = fmaf(args.state[at], args.state[at], squares);
  const float norm = 1 / sqrtf(over_block(squares, Sum{}) / args.width + 1e-6f);
  for (uint32_t at = threadIdx.x; at < args.width; at += blockDim.x) {
    args.result[at] = (args.state[at] * norm - args.mean[at]) / args.deviation[at];
  }
}

// What changes from one probe to the next. It is in memory, so that one graph serves them all.
struct Question {
  uint64_t key;
  float temperature;
  uint32_t candidates, cued, padding;
};

constexpr int CUES = 3;

// A token of the context. One that is not on the shortlist has a scorer of its own.
struct Cued {
  uint32_t token, column, scorer;
  float cues[CUES];
};

struct ScoreContext {
  const Question* question;
  const Cued* context;
  const float* scorers;  // [scorer][width weights and a bias]
  const float *prediction, *cue_weights;
  float* logits;
  uint32_t* tokens;
  uint32_t width, shortlist;
};

// A warp for each token of the context.
KERNEL(score_context, 256, ScoreContext) {
  const uint32_t index = (blockIdx.x * blockDim.x + threadIdx.x) / WARP, lane = threadIdx.x % WARP;
  if (index >= args.question->cued) return;
  const Cued cued = args.context[index];
  float logit = 0;
  if (cued.column < args.shortlist) {
    if (lane == 0) logit = args.logits[cued.column];
  } else {
    const float* scorer = args.scorers + size_t(cued.scorer) * (args.width + 1);
    for (uint32_t at = lane; at < args.width; at += WARP) logit = fmaf(scorer[at], args.prediction[at], logit);
    logit = over_warp(logit, Sum{}) + scorer[args.width];
  }
  if (lane > 0) return;
#pragma unroll
  for (int cue = 0; cue < CUES; cue++) logit = fmaf(args.cue_weights[cue], cued.cues[cue], logit);
  args.logits[cued.column] = logit;
  args.tokens[cued.column] = cued.token;
}
