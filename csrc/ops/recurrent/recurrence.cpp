#include "ops/recurrent/recurrence.h"

#include "ops/core/node_epilogue.h"
#include "ops/core/regions.h"

namespace octavo {
namespace {

constexpr Index kPieceBytes = Index{128} * 1024;  // Of weights. Three pieces fit most L2s.

Index code_stride(Index units) { return round_up(units, kQuad); }

}  // namespace

void Recurrence::run(bool backwards) {
  Lease scratch;
  sums_ = scratch.take<float>(call_, count_ * (layer_.columns() + code_stride(layer_.units) / kQuad));
  if (!sums_) return;
  codes_ = reinterpret_cast<uint8_t*>(sums_ + count_ * layer_.columns());
  for (Index i = 0; i < layer_.frames; ++i) {
    const Index frame = backwards ? layer_.frames - 1 - i : i;
    find_live(frame);
    if (rows_ > 0) advance(frame);
  }
}

// Past its end, a sequence gives zeros and keeps its state.
void Recurrence::find_live(Index frame) {
  rows_ = 0;
  for (Index sequence = first_; sequence < first_ + count_; ++sequence) {
    sequences_[rows_] = sequence;
    if (frame < layer_.length(sequence)) {
      ++rows_;
    } else {
      __builtin_memset(update(frame, rows_).result, 0, layer_.units * sizeof(float));
    }
  }
}

void Recurrence::advance(Index frame) {
  for (Index row = 0; row < rows_; ++row) round(update(frame, row).hidden, row);
  if (layer_.cell == Cell::kGruResetsFirst) {
    multiply(0, 2);
    for (Index row = 0; row < rows_; ++row) {
      CellUpdate reset = update(frame, row);
      reset.cell = Cell::kGruReset;
      call_.kernels.update_cell(reset);
      round(reset.result, row);
    }
    multiply(2, 1);
  } else {
    multiply(0, layer_.gates());
  }
  for (Index row = 0; row < rows_; ++row) call_.kernels.update_cell(update(frame, row));
  starts_at_the_end_ = !starts_at_the_end_;
}

CellUpdate Recurrence::update(Index frame, Index row) const {
  const RecurrentLayer& layer = layer_;
  const Index sequence = sequences_[row], state = (direction_ * layer.batch + sequence) * layer.units;
  const Index input = (frame * layer.batch + sequence) * layer.directions + direction_;
  return {layer.cell,
          layer.units,
          layer.from_inputs + input * layer.gates() * layer.units,
          sums_ + row * layer.columns(),
          layer.hidden + state,
          layer.memory ? layer.memory + state : nullptr,
          layer.y + frame * layer.frame_stride + direction_ * layer.direction_stride + sequence * layer.batch_stride};
}

void Recurrence::round(const float* state, Index row) {
  const Index stride = code_stride(layer_.units);
  call_.kernels.quantize_rows(state, 1, layer_.units, codes_ + row * stride, stride, scales_ + row, zeros_ + row);
}

// Every frame reads all the weights. If they overflow L2, the pieces are taken forwards and backwards in turn, so that
// each pass starts with those that the cache still has.
void Recurrence::multiply(Index first_gate, Index gates) {
  Int8Product left{};
  left.left = {codes_, code_stride(layer_.units), nullptr, kOneSegment, 1, layer_.units};
  left.row_scales = scales_;
  left.row_zeros = zeros_;
  if (layer_.weights.has_zeros()) {
    call_.kernels.sum_rows(left.left, rows_, code_sums_);
    left.row_sums = code_sums_;
  }
  const Index first = first_gate * layer_.gate_columns(), columns = gates * layer_.gate_columns();
  const Index share = round_up(ceil_div(columns, threads_), kColumnUnit);
  // With many rows, fetching the weights is the smaller part of the work.
  const bool is_whole = rows_ > call_.kernels.tile_rows || share * layer_.units <= 3 * kPieceBytes;
  const Index piece = is_whole ? share : round_up(ceil_div(kPieceBytes, layer_.units), kColumnUnit);
  call_.for_ranges(columns, share, [&](Index start, Index count) {
    Epilogue plain = store_to(sums_, layer_.columns(), false);
    const Index pieces = ceil_div(count, piece);
    for (Index i = 0; i < pieces; ++i) {
      const Index offset = (starts_at_the_end_ ? pieces - 1 - i : i) * piece, column = first + start + offset;
      plain.out = sums_ + column;
      call_.kernels.int8_gemm(layer_.weights.times(left, direction_ * layer_.columns() + column), plain, rows_,
                              min_of(piece, count - offset));
    }
  });
}

}  // namespace octavo
