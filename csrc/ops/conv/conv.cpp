// Conv: an int8 convolution in 1-D, 2-D or 3-D with channels last, on the GEMM tile or by Winograd's algorithm.
#include "ops/conv/patches.h"
#include "ops/conv/volume.h"
#include "ops/conv/winograd.h"
#include "ops/core/node_epilogue.h"
#include "ops/core/regions.h"
#include "ops/linear/int8_weights.h"

namespace octavo {
namespace {

class Conv {
 public:
  static constexpr const char* kName = "Conv";
  static constexpr const char* kInputs[] = {"x", "x_scale", "x_zero", OCTAVO_WEIGHT_NAMES, OCTAVO_OPERAND_NAMES};
  static constexpr Product kProduct = Product::kInt8Weights;
  enum Input : uint8_t { kX, kWeight = 3, kOperands = kWeight + Int8Weights::kInputCount };

  explicit Conv(Attributes& attributes)
      : epilogue_(read_epilogue(attributes)), filter_(attributes, /*takes_volumes=*/true) {}

  [[nodiscard]] Index most_prepared_bytes(const KernelTable& kernels) const {
    return Winograd::most_prepared_bytes(filter_, kernels);
  }

  Status run(Call& call) const {
    Placement placed[2];
    CodeImage image;
    Int8Weights weights;
    BoundEpilogue output;
    Volume volume;
    OCTAVO_TRY(volume.flatten(call, filter_.window, filter_.channels, call[2]));
    OCTAVO_TRY(filter_.window.place(call, placed));
    OCTAVO_TRY(image.bind(call, filter_.channels));
    OCTAVO_TRY(weights.bind(call, kWeight, filter_.groups * filter_.group_panels(), filter_.quads(), true));
    const ImageShape result{image.shape().batch, {placed[kHeight].count, placed[kWidth].count}, filter_.columns};
    OCTAVO_TRY(output.bind(call, epilogue_, kOperands, 0, volume.shape_of(result)));

    Filter filter = filter_;
    if (result.batch == 0 || !image.find_grids(call) || !image.gather(call, filter.window, placed)) return {};
    Patches patches(call, filter, image, placed);
    // Float samples each get a grid of their own. A region can span only samples that share one.
    const Index grids = image.is_dynamic() ? result.batch : 1;
    if (Winograd winograd(call, filter, result, grids); winograd.choose(weights)) {
      if (patches.prepare(weights.has_zeros(), winograd.overhang_bytes())) winograd.run(patches, weights, output);
    } else if (patches.prepare(weights.has_zeros())) {
      weights.screen(call);
      run_directly(call, patches, weights, output, grids, result.batch / grids * result.pixels());
    }
    return {};
  }

 private:
  void run_directly(Call& call, const Patches& patches, const Int8Weights& weights, const BoundEpilogue& output,
                    Index grids, Index rows) const {
    const Index columns = filter_.group_columns();
    const RegionSize region =
        choose_regions(call, {rows, columns, filter_.quads() * kQuad, grids * filter_.groups, /*is_int8=*/true});
    const Index down = ceil_div(rows, region.rows), in_group = ceil_div(columns, region.columns);
    const Index across = filter_.groups * in_group;
    call.for_tasks(grids * down * across, [&](Index task) {
      const Index local = task / across % down * region.rows, row = task / across / down * rows + local;
      const Index group = task % across / in_group, column = task % in_group * region.columns;
      const Index height = min_of(region.rows, rows - local);
      Index offsets[kMostRegionRows];
      const Int8Product product =
          weights.times(patches.rows(row, height, group, offsets), group * filter_.group_panels() * kPanel + column);
      call.kernels.int8_gemm(product, output.at(row, group * columns + column), height,
                             min_of(region.columns, columns - column));
    });
  }

  NodeEpilogue epilogue_;
  Filter filter_;
};

}  // namespace

extern constinit const OperatorDefinition kConv = define_operator<Conv>();

}  // namespace octavo
