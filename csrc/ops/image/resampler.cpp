#include "ops/image/resampler.h"

namespace octavo {

Status Resampler::check(const Call& call, bool mixes) {
  OCTAVO_TRY(call.expect_rank(0, 3, 4));
  const ImageShape image = ImageShape::of(call[0].shape);
  for (const Index size : image.size) {
    if (size > kMaxSize) return fail("x has shape ", call[0].shape, ", with too many pixels");
  }
  if (call[0].type != Type::kUint8) return call.expect(0, Type::kFloat);
  if (!mixes) return {};
  OCTAVO_TRY(call.expect_one(1, Type::kFloat));
  return call.expect_one(2, Type::kUint8);
}

Runs Resampler::lines_for(Index row, Index start, Index count) const {
  const Tensor& x = call_[0];
  const Index line = image_.size[kWidth] * image_.channels, first = row / result_.size[kHeight] * image_.size[kHeight];
  return {x.as<char>() + (first * line + start) * size_of(x.type), count, line, x.type == Type::kUint8, 0};
}

template <class Down, class Across, class Repeat>
void Resampler::run_passes(Index item, const Down& down, const Across& across, const Repeat& repeat) const {
  const Index height = result_.size[kHeight], width = result_.size[kWidth], channels = image_.channels;
  const Index rows = result_.batch * height, length = image_.size[kWidth] * channels;
  const Index down_work = taps_[kHeight]->count * length, across_work = taps_[kWidth]->count * width * channels;
  const Index shares = min_of(call_.host.threads() / rows, (down_work + across_work) / kTaskElements);
  if (shares < 2) {
    return call_.for_rows(rows, rows_per_task(down_work + across_work), [&](Index first, Index count) {
      Lease scratch;
      auto* line = scratch.take<char>(call_, length * item);
      for (Index row = first; line && row < first + count; ++row) {
        const Taps* taps = taps_[kHeight] + row % height;
        const bool is_same =
            row > first && row % height > 0 && taps[-1].first == taps->first && taps[-1].count == taps->count;
        if (is_same && repeat(row)) continue;
        down(row, 0, length, line);
        across(Piece{row, 0, width, 0, channels}, line);
      }
    });
  }
  // Threads share each of these few lines, as in a global pool or in 1-D. They wait for each other between the passes.
  constexpr Index kUnit = 64;
  Lease scratch;
  auto* lines = scratch.take<char>(call_, rows * length * item);
  if (!lines) return;
  const auto for_pieces = [&](Index total, Index unit, Index work, const auto& body) {
    const Index size = round_up(ceil_div(total, min_of(shares, 1 + work / kTaskElements)), unit);
    const Index pieces = ceil_div(total, size);
    call_.for_tasks(rows * pieces, [&](Index task) {
      const Index row = task / pieces, start = task % pieces * size;
      body(row, start, min_of(size, total - start), lines + row * length * item);
    });
  };
  for_pieces(length, kUnit, down_work, down);
  for_pieces(width > 1 ? width : channels, width > 1 ? 1 : kUnit, across_work,
             [&](Index row, Index start, Index count, const char* line) {
               across(width > 1 ? Piece{row, start, count, 0, channels} : Piece{row, 0, 1, start, count}, line);
             });
}

void Resampler::mix(const BoundEpilogue& output) const {
  constexpr Index kFloatsInL1 = 2048;
  const Index channels = image_.channels;
  const bool are_codes = call_[0].type == Type::kUint8, is_empty = image_.pixels() == 0;
  const auto down = [&](Index row, Index start, Index count, char* line) {
    Runs lines = lines_for(row, start, count);
    Taps taps = taps_[kHeight][row % result_.size[kHeight]];
    if (are_codes) {
      lines.zero = *call_[2].as<uint8_t>();
      taps.first_weight *= *call_[1].as<float>();
      taps.other_weight *= *call_[1].as<float>();
    }
    if (!is_empty) call_.kernels.mix_runs(lines, &taps, 1, reinterpret_cast<float*>(line) + start);
  };
  const auto across = [&](const Piece& piece, const char* line) {
    alignas(64) float values[kFloatsInL1];
    const Index together = max_of(1, kFloatsInL1 / channels), last_channel = piece.channel + piece.channels;
    for (Index x = piece.x; x < piece.x + piece.pixels; x += together) {
      for (Index channel = piece.channel; channel < last_channel; channel += kFloatsInL1) {
        const Index pixels = min_of(together, piece.x + piece.pixels - x);
        const Index count = min_of(kFloatsInL1, last_channel - channel);
        const Runs runs{reinterpret_cast<const float*>(line) + channel, count, channels, false, 0};
        if (is_empty) {  // The mean of no pixels is 0, as in onnxruntime.
          __builtin_memset(values, 0, sizeof values);
        } else {
          call_.kernels.mix_runs(runs, taps_[kWidth] + x, pixels, values);
        }
        call_.kernels.finish_row(values, pixels * count, output.at(piece.row * result_.size[kWidth] + x, channel));
      }
    }
  };
  run_passes(sizeof(float), down, across, [](Index /*row*/) { return false; });
}

void Resampler::take_greatest(uint8_t* out) const {
  const Index item = size_of(call_[0].type), channels = image_.channels, width = result_.size[kWidth];
  const Index row_bytes = width * channels * item;
  const auto taps_of = [&](Index row) { return taps_[kHeight] + row % result_.size[kHeight]; };
  // A single line is read where it is.
  const auto down = [&](Index row, Index start, Index count, char* line) {
    if (taps_of(row)->count > 1)
      call_.kernels.greatest_of_runs(lines_for(row, start, count), taps_of(row), 1, line + start * item);
  };
  const auto across = [&](const Piece& piece, const char* line) {
    const Runs lines = lines_for(piece.row, 0, 0);
    const Taps* taps = taps_of(piece.row);
    if (taps->count == 1) line = static_cast<const char*>(lines.data) + taps->first * lines.stride * item;
    call_.kernels.greatest_of_runs({line + piece.channel * item, piece.channels, channels, lines.are_codes, 0},
                                   taps_[kWidth] + piece.x, piece.pixels,
                                   out + piece.row * row_bytes + (piece.x * channels + piece.channel) * item);
  };
  run_passes(item, down, across, [&](Index row) {
    __builtin_memcpy(out + row * row_bytes, out + (row - 1) * row_bytes, row_bytes);
    return true;
  });
}

}  // namespace octavo
