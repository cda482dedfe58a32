// GroupNorm, and InstanceNorm as its case of one channel a group, on [batch, channels, ...], with no change of layout.
//
// A group is one row of memory. Its moments are taken chunk by chunk and combined in double precision, in order, so
// the result is the same whether one task owns the row or many share it.
#include "ops/core/node_epilogue.h"

namespace octavo {
namespace {

constexpr Index kChunk = 4096;           // Read twice, from L1.
constexpr Index kLongRow = 16 * kChunk;  // Longer rows are shared among tasks.

struct Statistics {
  double mean, inverse_deviation;
};

class GroupNorm {
 public:
  static constexpr const char* kName = "GroupNorm";
  static constexpr const char* kInputs[] = {"x", "gain", "bias"};
  enum Input : uint8_t { kX, kGain, kBias };

  explicit GroupNorm(Attributes& attributes)
      : epilogue_(read_epilogue(attributes)),
        groups_(attributes.integer("groups", 1, kMaxSize)),
        epsilon_(attributes.real("epsilon", 0)) {
    bool reads = epilogue_.table != NodeEpilogue::kNone;
    for (int i = 0; i < epilogue_.unbound.step_count; ++i) reads = reads || epilogue_.operand[i] != NodeEpilogue::kNone;
    if (reads) attributes.report(fail("this operator's steps cannot read operands"));
  }

  Status run(Call& call) const {
    OCTAVO_TRY(call.expect(kX, Type::kFloat));
    OCTAVO_TRY(call.expect_rank(kX, 2));
    const Shape& shape = call[kX].shape;
    if (shape[1] % groups_ != 0) return fail("x has ", shape[1], " channels, which ", groups_, " groups do not divide");
    OCTAVO_TRY(call.expect(kGain, Type::kFloat, {shape[1]}));
    OCTAVO_TRY(call.expect(kBias, Type::kFloat, {shape[1]}));
    BoundEpilogue output;
    OCTAVO_TRY(output.bind(call, epilogue_, 0, 0, shape));
    if (shape.size() == 0) return {};

    const Index rows = shape[0] * groups_, length = shape.size() / rows;
    if (length > kLongRow) {
      run_long_rows(call, output, rows, length);
      return {};
    }
    call.for_ranges(rows, rows_per_task(length), [&](Index first, Index count) {
      Moments chunks[kLongRow / kChunk];
      for (Index start = first * length; start < (first + count) * length; start += length) {
        measure(call, start, length, chunks);
        apply(call, output, start, length, combine(chunks, length), length);
      }
    });
    return {};
  }

 private:
  void run_long_rows(Call& call, const BoundEpilogue& output, Index rows, Index length) const {
    const Index chunks_in_row = ceil_div(length, kChunk), pieces = ceil_div(length, kLongRow);
    Lease chunk_scratch, row_scratch;
    auto* chunks = chunk_scratch.take<Moments>(call, rows * chunks_in_row);
    auto* statistics = row_scratch.take<Statistics>(call, rows);
    if (!chunks || !statistics) return;
    call.for_tasks(rows * pieces, [&](Index task) {
      const Index row = task / pieces, at = task % pieces * kLongRow;
      measure(call, row * length + at, min_of(kLongRow, length - at), chunks + row * chunks_in_row + at / kChunk);
    });
    for (Index row = 0; row < rows; ++row) statistics[row] = combine(chunks + row * chunks_in_row, length);
    call.for_tasks(rows * pieces, [&](Index task) {
      const Index row = task / pieces, at = task % pieces * kLongRow;
      apply(call, output, row * length + at, min_of(kLongRow, length - at), statistics[row], 0);
    });
  }

  static void measure(const Call& call, Index start, Index count, Moments* chunks) {
    for (Index at = 0; at < count; at += kChunk) {
      *chunks++ = call.kernels.moments(call[kX].as<float>() + start + at, min_of(kChunk, count - at));
    }
  }

  Statistics combine(const Moments* chunks, Index length) const {
    const auto size = [&](Index i) { return static_cast<double>(min_of(kChunk, length - i * kChunk)); };
    double mean = 0, squares = 0;
    for (Index i = 0; i * kChunk < length; ++i) mean += size(i) * chunks[i].pivot + chunks[i].sum;
    mean /= static_cast<double>(length);
    for (Index i = 0; i * kChunk < length; ++i) {
      const double shift = chunks[i].pivot - mean;
      squares += chunks[i].squares + shift * (2.0 * chunks[i].sum + size(i) * shift);
    }
    return {mean, 1 / __builtin_sqrt((squares < 0 ? 0 : squares) / static_cast<double>(length) + epsilon_)};
  }

  // `ahead` is the distance from these values to those that the task will read next.
  static void apply(const Call& call, const BoundEpilogue& output, Index start, Index count, Statistics row,
                    Index ahead) {
    const Shape& shape = call[kX].shape;
    const Index plane = shape.span(2, shape.rank), planes_before = start / plane, end = start + count;
    const auto mean = static_cast<float>(row.mean);
    for (Index channel = planes_before % shape[1], stop = (planes_before + 1) * plane; start < end;
         ++channel, stop += plane) {
      const double factor = row.inverse_deviation * call[kGain].as<float>()[channel];
      // What rounding the mean to a float loses comes back in the shift.
      const double shift = call[kBias].as<float>()[channel] + (mean - row.mean) * factor;
      call.kernels.standardize(call[kX].as<float>() + start, min_of(stop, end) - start,
                               {mean, static_cast<float>(factor), static_cast<float>(shift)}, ahead,
                               output.at(0, start));
      start = stop;
    }
  }

  NodeEpilogue epilogue_;
  Index groups_;
  float epsilon_;
};

}  // namespace

extern constinit const OperatorDefinition kGroupNorm = define_operator<GroupNorm>();

}  // namespace octavo
