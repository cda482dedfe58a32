// Stands between onnxruntime and Octavo's library. It runs each parallel loop on one thread, times its tasks, and
// records how much sooner the loop would end on cores that cost nothing to wake and share no bottleneck.
#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <vector>

#include "hosts/ort/abi.h"

using namespace octavo::ort;

namespace {

constexpr int kSlots = 415, kInputCountSlot = 88, kParallelForSlot = 274;
void* table[kSlots];
const ApiBase* real_base = nullptr;
Functions real;
const char* library = nullptr;
int cores = 1;
bool is_counted = false;
double saved = 0;            // Seconds, in the loops so far.
std::vector<double> starts;  // When each of Octavo's nodes would start.

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// A node asks this once, when it starts.
Status* input_count(const KernelContext* context, size_t* count) {
  starts.push_back(now() - saved);
  return real.KernelContext_GetInputCount(context, count);
}

Status* parallel_for(const KernelContext*, void (*task)(void*, size_t), size_t tasks, size_t, void* data) {
  std::vector<double> ends(cores);
  double total = 0;
  for (size_t i = 0; i < tasks; ++i) {
    const double start = now();
    if (is_counted && i > 0 && i < ends.size()) {
      std::thread(task, data, i).join();
    } else {
      task(data, i);
    }
    const double taken = now() - start;
    *std::ranges::min_element(ends) += taken;
    total += taken;
  }
  saved += total - std::ranges::max(ends);
  return nullptr;
}

const Api* get_api(uint32_t version) {
  const Api* api = real_base->GetApi(version);
  if (!api) return nullptr;
  real = Functions::from(api, version);
  std::copy_n(reinterpret_cast<void* const*>(api), version >= kNewerApiVersion ? kSlots : kParallelForSlot, table);
  table[kInputCountSlot] = reinterpret_cast<void*>(input_count);
  table[kParallelForSlot] = reinterpret_cast<void*>(parallel_for);
  return reinterpret_cast<const Api*>(table);
}

}  // namespace

// With `counted`, tasks run on threads of their own, one after another, so that Octavo counts that many.
extern "C" void start_run(const char* path, int count, bool counted) {
  library = path, cores = count, is_counted = counted;
  starts = {now() - saved};
}

// Returns the number of intervals.
extern "C" int end_run() {
  starts.push_back(now() - saved);
  return static_cast<int>(starts.size()) - 1;
}

extern "C" double seconds(int interval) { return starts.at(interval + 1) - starts.at(interval); }

extern "C" Status* RegisterCustomOps(SessionOptions* options, const ApiBase* base) {
  static ApiBase ours;
  real_base = base;
  ours = {get_api, base->GetVersionString};
  const auto next =
      reinterpret_cast<decltype(&RegisterCustomOps)>(dlsym(dlopen(library, RTLD_NOW), "RegisterCustomOps"));
  return next(options, &ours);
}
