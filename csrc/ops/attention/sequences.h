// Sequences whose padding has been left out.
//
// A packed tensor has a batch of 1, and holds only the kept tokens of each sequence, one sequence after another. A
// boolean [batch, length] says which those are. A token's place is its position before packing.
#pragma once

#include "ops/core/operator.h"

namespace octavo {

// Rising numbers: `places` if that is not null, and otherwise a run from `start`.
struct Places {
  Index start = 0, count = 0;
  const int32_t* places = nullptr;

  static Places of(const int32_t* numbers, Index count) {
    if (count == 0) return {};
    return {numbers[0], count, numbers[count - 1] - numbers[0] == count - 1 ? nullptr : numbers};
  }
  Index operator[](Index i) const { return places ? places[i] : start + i; }
  [[nodiscard]] Places part(Index first, Index length) const {
    return places ? of(places + first, length) : Places{start + first, length};
  }
};

class Packing {
 public:
  // Unless this succeeds, nothing else may be called.
  Status read(Call& call, int input) {
    OCTAVO_TRY(call.expect(input, Type::kBool));
    OCTAVO_TRY(call.expect_rank(input, 2, 2));
    batch = call[input].shape[0], length = call[input].shape[1];
    if (batch * (length + 1) > kMaxSize) return fail(call.name(input), " has too many tokens");
    starts_ = memory_.take<int32_t>(call, batch + 1 + batch * length);
    if (!starts_) return fail("there is no memory for the places of ", batch * length, " tokens");
    places_ = starts_ + batch + 1;
    const auto* kept = call[input].as<uint8_t>();
    int32_t total = 0;
    for (Index sequence = 0; sequence < batch; ++sequence) {
      starts_[sequence] = total;
      for (int32_t place = 0; place < length; ++place) {
        if (*kept++) places_[total++] = place;
      }
    }
    starts_[batch] = total;
    return {};
  }

  explicit operator bool() const { return starts_ != nullptr; }
  // Where a sequence starts in the packed tensor.
  [[nodiscard]] Index start(Index sequence) const { return starts_[sequence]; }
  [[nodiscard]] Index total() const { return starts_[batch]; }
  [[nodiscard]] Places places(Index sequence) const {
    return Places::of(places_ + starts_[sequence], starts_[sequence + 1] - starts_[sequence]);
  }

  Index batch = 0, length = 0;

 private:
  Lease memory_;
  int32_t *starts_ = nullptr, *places_ = nullptr;
};

}  // namespace octavo
