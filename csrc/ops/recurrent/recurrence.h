// Takes some sequences of a batch through their frames, in one direction. At each frame their states are rounded, each
// on a grid of its own, and multiplied by the weights. So no sequence's result depends on another's.
#pragma once

#include "ops/linear/int8_weights.h"

namespace octavo {

// A layer, bound to the tensors of one call. States are [directions][batch][units].
struct RecurrentLayer {
  Cell cell;
  Index units, directions, frames, batch;
  const float* from_inputs;  // [frames][batch][directions][gates][units]
  const int32_t* lengths;    // Null if every sequence has all the frames.
  Int8Weights weights;       // Its columns are [directions][gates][units, padded to whole panels].
  float* hidden;             // The initial states, which become the final ones.
  float* memory;             // The same for an LSTM's c. Null in a GRU.
  float* y;
  Index frame_stride, direction_stride, batch_stride;  // Of y.

  [[nodiscard]] Index gates() const { return cell == Cell::kLstm ? 4 : 3; }
  [[nodiscard]] Index gate_columns() const { return round_up(units, kPanel); }
  [[nodiscard]] Index columns() const { return gates() * gate_columns(); }
  [[nodiscard]] Index length(Index sequence) const { return lengths ? lengths[sequence] : frames; }
};

constexpr Index kMostSequences = 96;  // In one recurrence. They share each pass over the weights.

class Recurrence {
 public:
  // With more than one for `threads`, each product is shared among them, so the caller must not be a task.
  Recurrence(Call& call, const RecurrentLayer& layer, Index direction, Index first, Index count, Index threads)
      : call_(call), layer_(layer), direction_(direction), first_(first), count_(count), threads_(threads) {}

  void run(bool backwards);

 private:
  void find_live(Index frame);
  void advance(Index frame);
  [[nodiscard]] CellUpdate update(Index frame, Index row) const;
  void round(const float* state, Index row);
  void multiply(Index first_gate, Index gates);

  Call& call_;
  const RecurrentLayer& layer_;
  Index direction_, first_, count_, threads_;
  bool starts_at_the_end_ = false;  // Of the weights, at the next frame.

  // A row for each sequence that has the current frame.
  Index rows_ = 0;
  Index sequences_[kMostSequences];
  float scales_[kMostSequences];
  uint8_t zeros_[kMostSequences];
  int32_t code_sums_[kMostSequences];
  uint8_t* codes_ = nullptr;
  float* sums_ = nullptr;
};

}  // namespace octavo
