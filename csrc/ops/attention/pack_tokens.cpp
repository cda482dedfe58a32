// PackTokens and UnpackTokens: from [batch, ..., length, ...] to the kept tokens alone, and back with zeros between
// them.
#include "ops/attention/sequences.h"

namespace octavo {
namespace {

// A tensor as [batch][outer][tokens][bytes].
struct TokenLayout {
  Index batch = 0, outer = 0, tokens = 0, bytes = 0;

  TokenLayout(const Shape& shape, int axis, Type type)
      : batch(shape[0]),
        outer(shape.span(1, axis)),
        tokens(shape[axis]),
        bytes(shape.span(axis + 1, shape.rank) * size_of(type)) {}
  // Axes of size 1 broadcast.
  [[nodiscard]] Index offset(Index sequence, Index row, Index token) const {
    return (((batch == 1 ? 0 : sequence) * outer + row) * tokens + (tokens == 1 ? 0 : token)) * bytes;
  }
};

Status expect_tokens(const Call& call, int axis) {
  const Type type = call[0].type;
  if (type != Type::kUint8 && type != Type::kInt8 && type != Type::kBool) OCTAVO_TRY(call.expect(0, Type::kFloat));
  return call.expect_rank(0, axis + 1);
}

Status expect_packed(const Call& call, const TokenLayout& layout, const Packing& packing) {
  if (layout.batch == 1 && layout.tokens == packing.total()) return {};
  return fail("x must be one sequence of ", packing.total(), " tokens, and has shape ", call[0].shape);
}

Shape with_tokens(Shape shape, int axis, Index batch, Index tokens) {
  shape.dims[0] = batch, shape.dims[axis] = tokens;
  return shape;
}

template <class Body>
void for_sequences(Call& call, const Packing& packing, const TokenLayout& layout, const Body& body) {
  call.for_ranges(packing.batch, rows_per_task(layout.outer * packing.length * layout.bytes / 8),
                  [&](Index first, Index count) {
                    for (Index i = first * layout.outer; i < (first + count) * layout.outer; ++i)
                      body(i / layout.outer, i % layout.outer);
                  });
}

class PackTokens {
 public:
  static constexpr const char* kName = "PackTokens";
  static constexpr const char* kInputs[] = {"x", "kept", "among"};
  enum Input : uint8_t { kX, kKept, kAmong };

  explicit PackTokens(Attributes& attributes) : axis_(static_cast<int>(attributes.integer("axis", 1, kMaxRank - 1))) {}

  // With `among`, x is already packed by that, and is narrowed to fewer tokens.
  Status run(Call& call) const {
    Packing kept, among;
    OCTAVO_TRY(expect_tokens(call, axis_));
    OCTAVO_TRY(kept.read(call, kKept));
    const TokenLayout from(call[kX].shape, axis_, call[kX].type);
    if (call[kAmong]) {
      OCTAVO_TRY(read_among(call, among));
      OCTAVO_TRY(expect_packed(call, from, among));
    } else if (!broadcasts_to({from.batch, from.tokens}, call[kKept].shape)) {
      return fail("x of shape ", call[kX].shape, " does not fit the tokens of shape ", call[kKept].shape);
    }
    const Shape shape = with_tokens(call[kX].shape, axis_, 1, kept.total());
    char* out = nullptr;
    OCTAVO_TRY(call.output(0, call[kX].type, shape, out));
    if (shape.size() == 0) return {};
    const TokenLayout to(shape, axis_, call[kX].type);
    for_sequences(call, kept, from, [&](Index sequence, Index row) {
      const Places places = kept.places(sequence);
      for (Index i = 0, skipped = 0; i < places.count; ++i) {
        while (among && among.places(sequence)[skipped] < places[i]) ++skipped;
        const Index source = from.offset(sequence, row, among ? among.start(sequence) + skipped : places[i]);
        __builtin_memcpy(out + to.offset(0, row, kept.start(sequence) + i), call[kX].as<char>() + source, to.bytes);
      }
    });
    return {};
  }

 private:
  static Status read_among(Call& call, Packing& among) {
    OCTAVO_TRY(call.expect(kAmong, Type::kBool, call[kKept].shape));
    for (Index i = 0, size = call[kKept].shape.size(); i < size; ++i) {
      if (call[kKept].as<uint8_t>()[i] && !call[kAmong].as<uint8_t>()[i]) return fail("x lacks a token that is kept");
    }
    return among.read(call, kAmong);
  }

  int axis_;
};

class UnpackTokens {
 public:
  static constexpr const char* kName = "UnpackTokens";
  static constexpr const char* kInputs[] = {"x", "kept"};
  enum Input : uint8_t { kX, kKept };

  explicit UnpackTokens(Attributes& attributes)
      : axis_(static_cast<int>(attributes.integer("axis", 1, kMaxRank - 1))) {}

  Status run(Call& call) const {
    Packing kept;
    OCTAVO_TRY(expect_tokens(call, axis_));
    OCTAVO_TRY(kept.read(call, kKept));
    const TokenLayout from(call[kX].shape, axis_, call[kX].type);
    OCTAVO_TRY(expect_packed(call, from, kept));
    const Shape shape = with_tokens(call[kX].shape, axis_, kept.batch, kept.length);
    char* out = nullptr;
    OCTAVO_TRY(call.output(0, call[kX].type, shape, out));
    if (shape.size() == 0) return {};
    const TokenLayout to(shape, axis_, call[kX].type);
    for_sequences(call, kept, from, [&](Index sequence, Index row) {
      const Places places = kept.places(sequence);
      if (places.count < kept.length) __builtin_memset(out + to.offset(sequence, row, 0), 0, to.tokens * to.bytes);
      for (Index i = 0; i < places.count; ++i) {
        __builtin_memcpy(out + to.offset(sequence, row, places[i]),
                         call[kX].as<char>() + from.offset(0, row, kept.start(sequence) + i), to.bytes);
      }
    });
    return {};
  }

 private:
  int axis_;
};

}  // namespace

extern constinit const OperatorDefinition kPackTokens = define_operator<PackTokens>();
extern constinit const OperatorDefinition kUnpackTokens = define_operator<UnpackTokens>();

}  // namespace octavo
