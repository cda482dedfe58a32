// Interleave: each pixel holds the channels of several phases, which become adjacent pixels. After a Conv that computes
// all phases side by side, it completes a transposed convolution.
//
// Along an axis, pixel o of the result is phase (o + crop) % phases of pixel (o + crop) / phases.
#include "ops/image/window.h"

namespace octavo {
namespace {

class Interleave {
 public:
  static constexpr const char* kName = "Interleave";
  static constexpr const char* kInputs[] = {"x"};

  explicit Interleave(Attributes& attributes) : axes_(attributes.integers("phases", phases_, 1, 2, 1, kMaxWindow)) {
    read_pair(attributes, "phases", axes_, 1, 1, phases_);
    read_pair(attributes, "crop", axes_, 0, 0, crop_);
    read_pair(attributes, "crop_after", axes_, 0, 0, crop_after_);
  }

  Status run(Call& call) const {
    const Tensor& x = call[0];
    if (x.type != Type::kFloat) OCTAVO_TRY(call.expect(0, Type::kUint8));
    OCTAVO_TRY(call.expect_rank(0, axes_ + 2, axes_ + 2));
    const ImageShape image = ImageShape::of(x.shape);
    const Index phases = phases_[kHeight] * phases_[kWidth];
    if (image.channels % phases != 0) return fail("x has ", image.channels, " channels, for ", phases, " phases");
    ImageShape result{image.batch, {}, image.channels / phases};
    for (const int axis : {kHeight, kWidth}) {
      const Index size = image.size[axis];
      result.size[axis] = size <= kMaxSize ? size * phases_[axis] - crop_[axis] - crop_after_[axis] : 0;
      if (result.size[axis] < 1) return fail("an input of shape ", x.shape, " leaves no output after the padding");
    }
    uint8_t* out = nullptr;
    OCTAVO_TRY(call.output(0, x.type, result.as_rank(x.shape.rank), out));
    if (x.shape.size() == 0) return {};

    // In bytes. A run is the phases across of one pixel of `x`, which stay adjacent.
    const Index pixel = result.channels * size_of(x.type), run = phases_[kWidth] * pixel, stride = phases * pixel;
    const Index line_bytes = result.size[kWidth] * pixel, pieces = ceil_div(line_bytes, kPieceBytes);
    const Index grain = ceil_div(kPieceBytes, line_bytes);
    call.for_rows(result.batch * result.size[kHeight] * pieces, grain, [&](Index first, Index count) {
      for (Index i = first; i < first + count; ++i) {
        const Index line = i / pieces, y = line % result.size[kHeight] + crop_[kHeight];
        const Index source_line = line / result.size[kHeight] * image.size[kHeight] + y / phases_[kHeight];
        const uint8_t* from = x.as<uint8_t>() + source_line * image.size[kWidth] * stride + y % phases_[kHeight] * run;
        // A part of a run, then whole ones, then a part.
        for (Index at = i % pieces * kPieceBytes, end = min_of(line_bytes, at + kPieceBytes); at < end;) {
          const Index place = at + crop_[kWidth] * pixel, width = min_of(run - place % run, end - at);
          const Index runs = width == run ? (end - at) / run : 1;
          call.kernels.copy_codes(from + place / run * stride + place % run, stride, runs, width, 0,
                                  out + line * line_bytes + at, run);
          at += runs * width;
        }
      }
    });
    return {};
  }

 private:
  static constexpr Index kPieceBytes = 2 * kTaskElements;

  Index phases_[2], crop_[2], crop_after_[2];
  int axes_;
};

}  // namespace

extern constinit const OperatorDefinition kInterleave = define_operator<Interleave>();

}  // namespace octavo
