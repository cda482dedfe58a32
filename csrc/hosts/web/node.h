// One operator of a plan. JavaScript writes and reads the structs here as 32-bit words: see web/src/engine.ts.
#pragma once

#include <span>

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

struct Node {
  const OperatorDefinition* definition;
  alignas(std::max_align_t) char state[1];  // And as much more as the definition asks for.
};

// The caller deallocates the node, if there is one, even on failure.
Status create_node(const char* name, std::span<const Attribute> attributes, Node*& node);

// Each output arrives with its type and no data. The caller deallocates what they are given, even on failure.
Status run_node(const Node& node, std::span<const Slot> inputs, std::span<Slot> outputs, int threads);

}  // namespace octavo::web
