// Runs one head of Attention, for an emulator to trace: attention TOKENS DEPTH float|integer
#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <string_view>
#include <vector>

#include "hosts/common/isa.h"
#include "ops/core/operator.h"

namespace octavo {

extern const OperatorDefinition kAttention;

namespace {

class Settings final : public AttributeSource {
 public:
  explicit Settings(bool integer) : integer_(integer) {}

  Index get_int(const char* name, int64_t* value) const override {
    const std::string_view key = name;
    if (key != "format" && key != "integer" && key != "skips_hidden") return -1;
    *value = key == "format" ? kFormat : integer_;
    return 1;
  }
  Index get_ints(const char* name, int64_t* values, Index /*capacity*/) const override {
    if (!std::string_view(name).ends_with("_axes")) return -1;
    std::iota(values, values + 4, 0);
    return 4;
  }
  Index get_float(const char* /*name*/, float* /*value*/) const override { return -1; }
  Index get_floats(const char* /*name*/, float* /*values*/, Index /*capacity*/) const override { return -1; }
  Index get_text(const char* /*name*/, char* /*text*/, Index /*capacity*/) const override { return -1; }

 private:
  bool integer_;
};

// The process is short, so it frees nothing.
class OneThread final : public Host {
 public:
  Status make_output(int /*index*/, Type type, const Shape& shape, void** data) override {
    *data = lease(shape.size() * size_of(type));
    return {};
  }
  void parallel_for(Index tasks, Task task, void* context) override {
    for (Index index = 0; index < tasks; ++index) task(context, index);
  }
  [[nodiscard]] int threads() const override { return 1; }
  void* lease(Index bytes) override { return std::aligned_alloc(64, round_up(bytes + 1, 64)); }
  void release(void* /*memory*/) override {}
  const void* prepare(const Preparation& /*preparation*/) override { return nullptr; }
};

}  // namespace
}  // namespace octavo

// What lies between two calls of this is simulated.
extern "C" __attribute__((noinline)) void mark_trace() { asm volatile("" ::: "memory"); }

int main(int count, char** words) {
  using namespace octavo;
  if (count != 4) return 2;
  const Index tokens = std::strtol(words[1], nullptr, 10), depth = std::strtol(words[2], nullptr, 10);
  std::vector<std::max_align_t> state(kAttention.state_bytes / sizeof(std::max_align_t) + 1);
  if (!configure(kAttention, Settings(std::string_view(words[3]) == "integer"), state.data()).ok()) return 1;
  const std::vector<float> x(tokens * depth, 0.25F);  // No branch depends on the values.
  OneThread host;
  Call call(kAttention, default_kernels(), host);
  std::fill_n(call.inputs, 3, Tensor{Type::kFloat, {1, 1, tokens, depth}, x.data()});
  mark_trace();
  const bool ok = call.run(state.data()).ok();
  mark_trace();
  return ok ? 0 : 1;
}
