// Routing for a mixture of experts. `product.cuh` multiplies.
//
// A pair is a row and one of its experts, numbered as [row][choice]. Pairs with the same expert are
// gathered into sets, each of which reads that expert's weights once.
#pragma once

constexpr int SET = 8, MOST_EXPERTS = 1024;

struct ExpertSet {
  uint32_t expert, count, pairs[SET];
};

struct Routing {
  const float* logits;   // [rows, logits_per_row]. With a shared expert, the last is its gate.
  uint32_t* chosen;      // [pairs]
  float* weights;        // [pairs]
  ExpertSet* sets;       // [most_sets]. Those left over get a count of 0.
  const float* outputs;  // [pairs, hidden]
  const float* shared;   // [rows, hidden]. May be null.
  float* results;        // [rows, hidden]
  uint32_t rows, experts, used, logits_per_row, normalises, most_sets, hidden, padding;
};

// A warp for each row.
KERNEL(route, WARP, Routing) {
  const float* logits = args.logits + size_t(blockIdx.x) * args.logits_per_row;
  float best = -INFINITY, of_all = 0, of_chosen = 0;
  for (uint32_t expert = threadIdx.x; expert < args.experts; expert += WARP) best = fmaxf(best, logits[expert]);
  best = over_warp(best, Max{});
  for (uint32_t expert = threadIdx.x; expert < args.experts; expert += WARP) of_all += expf(logits[expert] - best);
  of_all = over_warp(of_all, Sum{});

  const uint32_t first = blockIdx.x * args.used;
  uint64_t previous = ~uint64_t(0);
  for (uint32_t choice = 0; choice < args.used; choice++) {
    uint64_t next = 0;
    for (uint32_t expert = threadIdx.x; expert < args.experts; expert += WARP) {
      const uint64_t rank = rank_of(logits[expert], expert);
      if (rank < previous && rank > next) next = rank;
    }
    previous = over_warp(next, Max{});
    const uint32_t expert = ~uint32_t(previous);
    of_chosen += expf(logits[expert] - best);
    if (threadIdx.x == choice % WARP) args.chosen[first + choice] = expert;
  }
  // Each lane reads back only what it wrote.
  for (uint32_t choice = threadIdx.x; choice < args.used; choice += WARP) {
    args.weights[first + choice] = expf(logits[args.chosen[first + choice]] - best) / (args.normalises ? of_chosen : of_all);
  }
}

// One block, with a thread for each expert.
KERNEL(gather_sets, MOST_EXPERTS, Routing) {
  __shared__ uint32_t sets_of[MOST_EXPERTS];
  const uint32_t expert = threadIdx.x, pairs = args.rows * args.used;
  uint32_t count = 0;
  for (uint32_t pair = 0; pair < pairs; pair++) count += args.chosen[pair] == expert;
  sets_of[expert] = (count + SET - 1) / SET;
  __syncthreads();
  uint32_t first = 0, total = 0;
  for (uint32_t other = 0; other < args.experts; other++) {
    if (other == expert) first = total;
    total += sets_of[other];
  }
  for (uint32_t pair = 0, found = 0; found < count; pair++) {
    if (args.chosen[pair] != expert) continue;
    ExpertSet& set = args.sets[first + found / SET];
    set.expert = expert;
    set.count = found % SET + 1;
    set.pairs[found++ % SET] = pair;
  }
  for (uint32_t spare = total + threadIdx.x; spare < args.most_sets; spare += blockDim.x) args.sets[spare].count = 0;
}

// A thread for each result.
KERNEL(sum_experts, ROW_THREADS, Routing) {
  const uint32_t cell = blockIdx.x * blockDim.x + threadIdx.x, row = cell / args.hidden;
  if (row >= args.rows) return;
  float total = 0;
  for (uint32_t pair = row * args.used; pair < (row + 1) * args.used; pair++) {
    total = fmaf(args.weights[pair], args.outputs[size_t(pair) * args.hidden + cell % args.hidden], total);
  }
  if (args.shared) total = fmaf(sigmoid(args.logits[(row + 1) * args.logits_per_row - 1]), args.shared[cell], total);
  args.results[cell] = total;
}
