// A CUDA block on one x86-64 core: its threads are coroutines that take turns.
//
// A warp runs in lockstep from one warp operation to the next, and all the way to a block's barrier
// before the next warp starts. Warps and blocks go forwards in one launch and backwards in the next,
// so a missing barrier gives a wrong result.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>

struct Index {
  unsigned x;
};
inline Index threadIdx, blockIdx, blockDim, gridDim;

[[noreturn]] inline void fail(const char* problem) {
  std::fprintf(stderr, "emulated GPU: %s\n", problem);
  std::abort();
}

// Saves the callee-saved registers on this stack, and resumes another.
extern "C" void switch_stack(void** save, void* resume);
asm(R"(.pushsection .text
switch_stack:
  push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi); mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
  ret
.popsection)");

namespace threads {

constexpr unsigned MOST = 1024, STACK_WORDS = 4096;
enum Stop { AT_WARP_OPERATION, AT_BARRIER, FINISHED };

inline void* scheduler;
inline void* resume_at[MOST];
inline Stop stopped[MOST];
alignas(64) inline void* stacks[MOST][STACK_WORDS + 8];
inline const std::function<void()>* body;
// Warp operations alternate between two exchanges, so a fast lane cannot overwrite a slow one's.
inline unsigned exchange;

inline void stop(Stop why) {
  const unsigned own = threadIdx.x++;
  stopped[own] = why;
  switch_stack(&resume_at[own], own % 32 == 31 ? scheduler : resume_at[own + 1]);
}

inline void start() {
  (*body)();
  stop(FINISHED);
}

inline Stop run_warp(unsigned first) {
  for (;; exchange ^= 1) {
    threadIdx.x = first;
    switch_stack(&scheduler, resume_at[first]);
    for (unsigned lane = 1; lane < 32; lane++) {
      if (stopped[first + lane] != stopped[first]) fail("a warp's lanes diverged at a barrier or a warp operation");
    }
    if (stopped[first] != AT_WARP_OPERATION) return stopped[first];
  }
}

inline void run_block(bool backwards) {
  for (unsigned thread = 0; thread < blockDim.x; thread++) {
    stacks[thread][STACK_WORDS] = reinterpret_cast<void*>(start);
    resume_at[thread] = &stacks[thread][STACK_WORDS - 6];
  }
  for (unsigned warps = blockDim.x / 32, finished = 0; finished == 0;) {
    for (unsigned warp = 0; warp < warps; warp++) {
      finished += run_warp(32 * (backwards ? warps - 1 - warp : warp)) == FINISHED;
    }
    if (finished != 0 && finished != warps) fail("some warps skipped a barrier");
  }
}

inline void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  static bool backwards;
  backwards = !backwards;
  gridDim = {blocks}, blockDim = {threads}, body = &kernel;
  for (unsigned block = 0; block < blocks; block++) {
    blockIdx = {backwards ? blocks - 1 - block : block};
    run_block(backwards);
  }
}

// Gives every lane what all 32 brought.
template <class T>
const T* share(T value) {
  static T brought[2][32];
  T* own = brought[exchange];
  own[threadIdx.x % 32] = value;
  stop(AT_WARP_OPERATION);
  return own;
}

}  // namespace threads
