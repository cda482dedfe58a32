// One operator of a plan. JavaScript writes and reads the structs here as 32-bit words: see web/src/engine.ts.
#pragma once

#include <span>

#include "hosts/common/prepared_data.h"
#include "hosts/web/heap.h"
#include "ops/core/operator.h"

namespace octavo::web {

enum class AttributeType : int32_t { kFloat = 1, kInt = 2, kText = 3, kFloats = 6, kInts = 7 };  // As in ONNX.

struct Attribute {
  const char* name;
  AttributeType type;
  const void* items;  // float, int64_t or char.
  Index count;
};

struct Slot {
  int32_t type;  // 0 if absent.
  void* data;
  Shape shape;
};
static_assert(sizeof(Attribute) == 4 * 4 && sizeof(Slot) == 15 * 4);

struct Platform {
  // Only the thread that owns the module runs nodes.
  struct Mutex {
    void lock() {}
    void unlock() {}
  };

  static void* allocate(Index bytes) { return web::allocate(bytes); }
  static void deallocate(void* memory) { web::deallocate(memory); }
};
using Budget = PreparedBudget<Platform>;

struct Node {
  const OperatorDefinition* definition;
  PreparedData<Platform> prepared;
  void* state;
};

// For a session whose plan has this many bytes of weights. The caller deallocates it, after the session's nodes.
Budget* create_budget(Index weight_bytes);

// Bit i of `constants` is set if input i is the same in every run.
Status create_node(const char* name, std::span<const Attribute> attributes, uint32_t constants, Budget& budget,
                   Node*& node);
void destroy_node(Node* node);

// Each output arrives with its type and no data. The caller deallocates each output's data, even on failure.
Status run_node(Node& node, std::span<const Slot> inputs, std::span<Slot> outputs, int threads);

}  // namespace octavo::web
