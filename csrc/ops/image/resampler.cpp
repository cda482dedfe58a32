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

Runs Resampler::lines_of(Index sample) const {
  const Tensor& x = call_[0];
  const Index width = image_.size[kWidth] * image_.channels;
  return {x.as<char>() + sample * image_.size[kHeight] * width * size_of(x.type), width, x.type == Type::kUint8, 0};
}

Index Resampler::lines_per_task() const {
  return rows_per_task((taps_[kHeight]->count * image_.size[kWidth] + result_.size[kWidth]) * image_.channels);
}

void Resampler::mix(const BoundEpilogue& output) const {
  const Index height = result_.size[kHeight], width = result_.size[kWidth], channels = image_.channels;
  const bool are_codes = call_[0].type == Type::kUint8;
  const float scale = are_codes ? *call_[1].as<float>() : 1;
  constexpr Index kFloatsInL1 = 2048;
  const Index pixels = ceil_div(kFloatsInL1, channels);
  call_.for_rows(result_.batch * height, lines_per_task(), [&](Index first, Index count) {
    Lease line_scratch, pixel_scratch;
    auto* line = line_scratch.take<float>(call_, image_.size[kWidth] * channels);
    auto* values = pixel_scratch.take<float>(call_, round_up(pixels * channels, kPanel));
    if (!line || !values) return;
    for (Index row = first; row < first + count; ++row) {
      if (image_.pixels() == 0) {  // The mean of no pixels is 0, as in onnxruntime.
        __builtin_memset(values, 0, channels * sizeof(float));
        call_.kernels.finish_row(values, channels, output.at(row, 0));
        continue;
      }
      Runs lines = lines_of(row / height);
      lines.zero = are_codes ? *call_[2].as<uint8_t>() : 0;
      Taps down = taps_[kHeight][row % height];
      down.first_weight *= scale;
      down.other_weight *= scale;
      call_.kernels.mix_runs(lines, &down, 1, line);
      for (Index x = 0; x < width; x += pixels) {
        const Index some = min_of(pixels, width - x);
        call_.kernels.mix_runs({line, channels, false, 0}, taps_[kWidth] + x, some, values);
        call_.kernels.finish_row(values, some * channels, output.at(row * width + x, 0));
      }
    }
  });
}

void Resampler::take_greatest(uint8_t* out) const {
  const Index height = result_.size[kHeight], width = result_.size[kWidth],
              pixel_bytes = image_.channels * size_of(call_[0].type);
  call_.for_rows(result_.batch * height, lines_per_task(), [&](Index first, Index count) {
    Lease scratch;
    auto* line = scratch.take<char>(call_, image_.size[kWidth] * pixel_bytes);
    if (!line) return;
    for (Index row = first; row < first + count; ++row) {
      const Runs lines = lines_of(row / height);
      call_.kernels.greatest_of_runs(lines, taps_[kHeight] + row % height, 1, line);
      call_.kernels.greatest_of_runs({line, image_.channels, lines.are_codes, 0}, taps_[kWidth], width,
                                     out + row * width * pixel_bytes);
    }
  });
}

}  // namespace octavo
