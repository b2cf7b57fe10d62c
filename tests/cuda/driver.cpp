// A stand-in for libcuda that runs the kernels' source on the CPU, so that dssd itself, unchanged,
// can be tested with no GPU. Device memory is the heap, where AddressSanitizer watches every access.
//
// These variables, each after EMULATED_GPU_, stage faults:
//   VERSION, CAPABILITY (as 75) and MEMORY (in bytes) describe the card.
//   TAKEN is how many of those bytes another program takes once dssd has looked.
//   JIT is the error that compiling the kernels gives.
//   WRONG names the kernels, by a part of their name, of whose blocks only the first half run.
//   WRONG_GRAPHS=1 makes each graph leave out its last launch.
//   LAUNCHES is how many run before the device is lost.
//   NANOSECONDS is how long a launch takes by the card's clock.
// EMULATED_GPU_COUNTS=1 prints the launches and the round trips to the host at the end.

#include <cstring>
#include <mutex>
#include <vector>

#include "device.h"

#include "../../src/device/cuda/kernels/kernels.cu"

namespace {

enum Status : unsigned { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_CONTEXT = 201, NOT_FOUND = 500, LOST = 719, CAPTURING = 900 };

struct Launch {
  const Kernel* kernel;
  unsigned blocks, threads;
  std::vector<char> arguments;
};
using Graph = std::vector<Launch>;

struct Stream {
  Graph* capture = nullptr;
};

std::mutex one_at_a_time;
std::map<void*, size_t> allocations;
size_t allocated, launched, submitted, round_trips;
thread_local bool has_context;

size_t setting(const char* name, size_t usual) {
  const char* value = std::getenv(name);
  return value ? std::stoull(value) : usual;
}

size_t memory() { return setting("EMULATED_GPU_MEMORY", 8ull << 30); }

Status health() {
  static const size_t lifetime = setting("EMULATED_GPU_LAUNCHES", SIZE_MAX);
  return !has_context ? NO_CONTEXT : launched >= lifetime ? LOST : OK;
}

// As on a device, a fault shows only at a later call.
void run(const Launch& launch) {
  const std::lock_guard turn(one_at_a_time);
  if (health() != OK) return;
  launched++;
  static const char* wrong = std::getenv("EMULATED_GPU_WRONG");
  const auto is_wrong = [&](const auto& entry) { return &entry.second == launch.kernel && entry.first.find(wrong) != std::string::npos; };
  threads::run_grid(launch.blocks / (wrong && std::ranges::any_of(kernels, is_wrong) ? 2 : 1), launch.threads, [&] { launch.kernel->run(launch.arguments.data()); });
}

Status transfer(Stream* stream, const std::function<void()>& work) {
  if (stream->capture) return CAPTURING;
  if (health() == OK) work();
  return health();
}

}  // namespace

extern "C" {

Status cuInit(unsigned) { return OK; }
Status cuDriverGetVersion(int* version) { return *version = setting("EMULATED_GPU_VERSION", 12040), OK; }
Status cuDeviceGet(int* device, int) { return *device = 0, OK; }
Status cuDeviceGetName(char* name, int length, int) { return std::snprintf(name, length, "emulated GPU"), OK; }

Status cuDeviceGetAttribute(int* value, int attribute, int) {
  const int capability = setting("EMULATED_GPU_CAPABILITY", 75), major = 75, minor = 76;
  *value = attribute == major ? capability / 10 : capability % 10;
  return attribute == major || attribute == minor ? OK : INVALID_VALUE;
}

Status cuDevicePrimaryCtxRetain(void** context, int) { return *context = &allocations, OK; }
Status cuDevicePrimaryCtxRelease_v2(int) {
  if (setting("EMULATED_GPU_COUNTS", 0)) std::fprintf(stderr, "launches %zu submissions %zu round trips %zu\n", launched, submitted, round_trips);
  return OK;
}
Status cuCtxSetCurrent(void* context) { return has_context = context, OK; }
Status cuMemGetInfo_v2(size_t* free, size_t* total) { return *total = memory(), *free = memory() - allocated, health(); }

Status cuModuleLoadData(const char** module, const char* ptx) {
  if (const size_t error = setting("EMULATED_GPU_JIT", 0)) return Status(error);
  return *module = strdup(ptx), health();
}
Status cuModuleUnload(char* module) { return std::free(module), OK; }

Status cuModuleGetFunction(const Kernel** function, const char* module, const char* name) {
  if (!kernels.count(name) || !std::strstr(module, (".entry " + std::string(name) + "(").c_str())) return NOT_FOUND;
  return *function = &kernels[name], OK;
}

Status cuMemAlloc_v2(void** address, size_t bytes) {
  const std::lock_guard turn(one_at_a_time);
  if (health() != OK) return health();
  if (bytes == 0) return INVALID_VALUE;
  if (bytes + setting("EMULATED_GPU_TAKEN", 0) > memory() - allocated || posix_memalign(address, 256, bytes)) return OUT_OF_MEMORY;
  // Fresh memory reads as NaN.
  std::memset(*address, 0xff, bytes);
  allocated += allocations[*address] = bytes;
  return OK;
}

Status cuMemFree_v2(void* address) {
  const std::lock_guard turn(one_at_a_time);
  allocated -= allocations.at(address);
  allocations.erase(address);
  return std::free(address), OK;
}

Status cuStreamCreate(Stream** stream, unsigned) { return *stream = new Stream, health(); }
Status cuStreamDestroy_v2(Stream* stream) { return delete stream, OK; }
Status cuStreamSynchronize(Stream* stream) { return transfer(stream, [] { round_trips++; }); }

Status cuEventCreate(size_t** event, unsigned) { return *event = new size_t, health(); }
Status cuEventDestroy_v2(size_t* event) { return delete event, OK; }
Status cuEventRecord(size_t* event, Stream* stream) { return transfer(stream, [&] { *event = launched; }); }
Status cuEventElapsedTime(float* milliseconds, const size_t* start, const size_t* end) {
  return *milliseconds = (*end - *start) * setting("EMULATED_GPU_NANOSECONDS", 1) / 1e6, health();
}

Status cuMemsetD8Async(void* to, unsigned char value, size_t bytes, Stream* stream) {
  return transfer(stream, [&] { std::memset(to, value, bytes); });
}
Status cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
  return transfer(stream, [&] { std::memcpy(to, from, bytes); });
}
Status cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
  return transfer(stream, [&] { std::memcpy(to, from, bytes); });
}

// Arguments come as one buffer with its size, so a struct that Rust and C++ see differently fails.
Status cuLaunchKernel(const Kernel* kernel, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                      unsigned, Stream* stream, void**, void** extra) {
  const char* arguments = static_cast<const char*>(extra[1]);
  const size_t bytes = *static_cast<const size_t*>(extra[3]);
  const bool fits = blocks > 0 && threads > 0 && threads % 32 == 0 && threads <= kernel->most_threads;
  if (!fits || bytes != kernel->argument_bytes) return INVALID_VALUE;
  const Launch launch{kernel, blocks, threads, {arguments, arguments + bytes}};
  submitted += !stream->capture;
  stream->capture ? stream->capture->push_back(launch) : run(launch);
  return has_context ? OK : NO_CONTEXT;
}

Status cuStreamBeginCapture_v2(Stream* stream, int) { return transfer(stream, [&] { stream->capture = new Graph; }); }
Status cuStreamEndCapture(Stream* stream, Graph** graph) { return *graph = stream->capture, stream->capture = nullptr, OK; }
Status cuGraphInstantiateWithFlags(Graph** runnable, Graph* graph, unsigned long long) { return *runnable = new Graph(*graph), OK; }
Status cuGraphDestroy(Graph* graph) { return delete graph, OK; }
Status cuGraphExecDestroy(Graph* graph) { return delete graph, OK; }
Status cuGraphLaunch(Graph* graph, Stream* stream) {
  submitted++;
  return transfer(stream, [&] { std::for_each(graph->begin(), graph->end() - setting("EMULATED_GPU_WRONG_GRAPHS", 0), run); });
}

}
