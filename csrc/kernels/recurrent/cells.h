// The gates of an LSTM or a GRU, from the sums of their products.
//
// A cell takes two passes, since a gate feeds a tanh. In a single pass, each vector's run of dependent instructions
// would be too long for the CPU to overlap with the next vector's.
#pragma once

#include "kernels/epilogue/math.h"
#include "kernels/recurrent/arguments.h"

namespace octavo {
namespace {

// Up to 16 units of a cell.
struct CellLanes {
  const CellUpdate& update;
  Index first;
  int count;

  [[nodiscard]] OCTAVO_INLINE F32 of(const float* values) const { return load(values + first, count); }
  OCTAVO_INLINE void put(float* values, F32 v) const { store(values + first, v, count); }
  [[nodiscard]] OCTAVO_INLINE float* state(int gate) const {
    return update.from_state + gate * ((update.units + kLanes - 1) / kLanes * kLanes) + first;
  }
  [[nodiscard]] OCTAVO_INLINE F32 input(int gate) const { return of(update.from_input + gate * update.units); }
  [[nodiscard]] OCTAVO_INLINE F32 sum(int gate) const { return input(gate) + load(state(gate)); }
};

template <class Body>
OCTAVO_INLINE void for_units(const CellUpdate& update, Body body) {
  for (Index first = 0; first < update.units; first += kLanes)
    body(CellLanes{update, first, static_cast<int>(lesser<Index>(update.units - first, kLanes))});
}

OCTAVO_INLINE F32 sigmoid_of(F32 x) { return sigmoid(Bunch<1>{x}).v[0]; }
OCTAVO_INLINE F32 tanh_of(F32 x) { return tanh(Bunch<1>{x}).v[0]; }

OCTAVO_INLINE void update_lstm(const CellUpdate& update) {
  for_units(update, [&](const CellLanes& lanes) OCTAVO_ALWAYS {
    const Bunch<2> gates = sigmoid(Bunch<2>{{lanes.sum(0), lanes.sum(2)}});
    lanes.put(update.memory, fma(gates.v[1], lanes.of(update.memory), gates.v[0] * tanh_of(lanes.sum(3))));
  });
  for_units(update, [&](const CellLanes& lanes) OCTAVO_ALWAYS {
    const F32 hidden = sigmoid_of(lanes.sum(1)) * tanh_of(lanes.of(update.memory));
    lanes.put(update.hidden, hidden);
    lanes.put(update.result, hidden);
  });
}

OCTAVO_INLINE void update_gru(const CellUpdate& update) {
  if (update.cell == Cell::kGruResetsAfter) {
    for_units(update, [&](const CellLanes& lanes)
                          OCTAVO_ALWAYS { store(lanes.state(2), sigmoid_of(lanes.sum(1)) * load(lanes.state(2))); });
  }
  for_units(update, [&](const CellLanes& lanes) OCTAVO_ALWAYS {
    const F32 kept = sigmoid_of(lanes.sum(0));
    const F32 hidden = fma(kept, lanes.of(update.hidden), (splat(1) - kept) * tanh_of(lanes.sum(2)));
    lanes.put(update.hidden, hidden);
    lanes.put(update.result, hidden);
  });
}

void update_cell(const CellUpdate& given) {
  const CellUpdate update = given;  // No store can change this copy.
  if (update.cell == Cell::kLstm) return update_lstm(update);
  if (update.cell != Cell::kGruReset) return update_gru(update);
  for_units(update, [&](const CellLanes& lanes) OCTAVO_ALWAYS {
    lanes.put(update.result, sigmoid_of(lanes.sum(1)) * lanes.of(update.hidden));
  });
}

}  // namespace
}  // namespace octavo
