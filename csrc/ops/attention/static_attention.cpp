// StaticAttention: attention whose every tensor is quantized, with each rounding where the graph has it.
//
// It does what MatMul, Combine, Softmax and MatMul would, with their bits, but for a few queries at a time. So the
// scores stay in the cache, and memory is linear in the length.
#include "ops/attention/code_softmax.h"
#include "ops/attention/sight.h"
#include "ops/core/node_epilogue.h"
#include "ops/linear/packed_codes.h"

namespace octavo {
namespace {

// The four parts, each with an epilogue. The second adds a mask of codes, and is left out if there is none.
enum Part : uint8_t { kScoring, kMasking, kSoftmax, kWeighting, kParts };
// The grids that the parts read.
enum Reading : uint8_t { kQueries, kKeys, kScores, kMaskCodes, kLogits, kWeights, kValues, kReadings };
enum Input : uint8_t { kQ, kK, kV, kMask, kOperands };

struct Problem {
  HeadView q, k, v, mask, operands[kMaxInputs];
  Index batch, heads, queries, keys, depth, width;
  BoundEpilogue output;
};

class StaticAttention {
 public:
  static constexpr const char* kName = "StaticAttention";
  static constexpr const char* kInputs[] = {"q", "k", "v", "mask", OCTAVO_OPERAND_NAMES};
  static constexpr Product kProduct = Product::kActivations;

  explicit StaticAttention(Attributes& attributes) : transposed_(attributes.flag("transpose_k")) {
    const int count = read_epilogues(attributes, epilogues_, kParts);
    bool fits = count == kParts;
    for (int part = 0; fits && part < kParts; ++part) {
      const NodeEpilogue& epilogue = epilogues_[part];
      fits = !epilogue.is_gate && epilogue.type() != Type::kInt32 &&
             (part == kWeighting || epilogue.type() == Type::kUint8);
    }
    if (!fits)
      attributes.report(fail("attribute 'steps' must hold four epilogues, of which the first three store codes"));
    float numbers[2 * kReadings] = {};
    attributes.reals("grids", numbers, 2 * kReadings);
    for (Index i = 0; i < kReadings; ++i)
      attributes.report(make_grid("grids", numbers[2 * i], numbers[2 * i + 1], 0, 255, grids_[i]));
  }

  Status run(Call& call) const {
    Problem p{};
    Shape shape;
    OCTAVO_TRY(read_inputs(call, p, shape));
    OCTAVO_TRY(p.output.bind(call, epilogues_[kWeighting], kOperands, 0, shape));
    if (shape.size() == 0) return {};
    const Index heads = p.batch * p.heads, threads = call.host.threads();
    const Index most = round_up(ceil_div(p.queries, threads > 1 ? ceil_div(4 * threads, heads) : 1), kRows);
    const Index parts = ceil_div(p.queries, most);
    call.for_rows(heads * parts, rows_per_task(min_of(most, p.queries) * p.keys), [&](Index first, Index count) {
      for (Index i = first; i < first + count; ++i)
        attend(call, p, i / parts / p.heads, i / parts % p.heads, i % parts * most,
               min_of(most, p.queries - i % parts * most));
    });
    return {};
  }

 private:
  static constexpr Index kRows = 48;

  Status read_inputs(Call& call, Problem& p, Shape& shape) const {
    int rank = 2;
    for (const int input : {kQ, kK, kV}) {
      OCTAVO_TRY(call.expect(input, Type::kUint8));
      OCTAVO_TRY(call.expect_rank(input, 2, kHeadAxes));
      rank = static_cast<int>(max_of(rank, call[input].shape.rank));
    }
    p.q = HeadView::of(call[kQ]), p.k = HeadView::of(call[kK]), p.v = HeadView::of(call[kV]);
    p.depth = p.q.sizes[kDepth], p.keys = p.v.sizes[kToken], p.width = p.v.sizes[kDepth];
    OCTAVO_TRY(view_mask(call, kMask, Type::kUint8, rank, p.keys, p.mask));
    Shape scores{p.q.sizes[kBatch], p.q.sizes[kHead], p.q.sizes[kToken], p.keys};
    bool fits = p.k.sizes[transposed_ ? kDepth : kToken] == p.depth && p.depth <= kDeepestExactSum &&
                p.k.sizes[transposed_ ? kToken : kDepth] == p.keys;
    for (const HeadView* view : {&p.k, &p.v, &p.mask})
      fits = fits && broadcast(scores, {view->sizes[kBatch], view->sizes[kHead], 1, 1}, scores);
    fits =
        fits && broadcast(scores, {p.mask.sizes[kToken], 1}, scores) && broadcasts_to({p.mask.sizes[kDepth]}, {p.keys});
    if (!fits) {
      return fail("the shapes of q ", call[kQ].shape, ", k ", call[kK].shape, ", v ", call[kV].shape, " and mask ",
                  call[kMask].shape, " do not fit together");
    }
    for (int part = 0; part < kWeighting; ++part) OCTAVO_TRY(read_operands(call, epilogues_[part], scores, p));
    p.batch = scores[0], p.heads = scores[1], p.queries = scores[2];
    scores.dims[3] = p.width;
    for (int axis = kHeadAxes - rank; axis < kHeadAxes; ++axis) shape.dims[shape.rank++] = scores[axis];
    return {};
  }

  static Status read_operands(Call& call, const NodeEpilogue& epilogue, const Shape& scores, Problem& p) {
    if (epilogue.table >= 0) OCTAVO_TRY(call.expect(kOperands + epilogue.table, Type::kUint8, {256}));
    for (int step = 0; step < epilogue.unbound.step_count; ++step) {
      if (epilogue.operand[step] < 0) continue;
      const int input = kOperands + epilogue.operand[step];
      const Type type = epilogue.unbound.steps[step].kind == StepKind::kAddCodes ? Type::kUint8 : Type::kFloat;
      OCTAVO_TRY(call.expect(input, type));
      if (!broadcasts_to(call[input].shape, scores))
        return fail(call.name(input), " of shape ", call[input].shape, " does not fit the scores of shape ", scores);
      OCTAVO_TRY(view_mask(call, input, type, kHeadAxes, p.keys, p.operands[input]));
    }
    return {};
  }

  void attend(Call& call, const Problem& p, Index batch, Index head, Index first, Index count) const {
    const KernelTable& kernels = call.kernels;
    const Unpacked k{p.k.at<uint8_t>(batch, head, 0), p.depth, p.keys, transposed_ ? 1 : p.keys,
                     transposed_ ? p.depth : 1};
    const Unpacked v{p.v.at<uint8_t>(batch, head, 0), p.keys, p.width, p.width, 1};
    PackedCodes keys, values;
    if (!keys.pack(call, k, true, grids_[kKeys].scale, grids_[kKeys].zero - 128) ||
        !values.pack(call, v, true, grids_[kValues].scale, grids_[kValues].zero - 128)) {
      return;
    }
    const CodeSoftmax softmax(max_of(1, p.keys), grids_[kLogits].scale);
    const Index query_stride = round_up(p.depth + 1, 64), stride = round_up(p.keys + 1, 64);
    Lease code_memory, float_memory;
    auto* queries = code_memory.take<uint8_t>(call, kRows * (query_stride + 2 * stride));
    auto* floats = float_memory.take<float>(call, softmax.scratch());
    if (!queries || !floats) return;
    // Products read whole quads, so what lies beyond a row must be defined.
    __builtin_memset(queries, 0, kRows * (query_stride + 2 * stride));
    uint8_t *scores = queries + kRows * query_stride, *masked = call[kMask] ? scores + kRows * stride : scores;

    for (Index row = first; row < first + count; row += kRows) {
      const Index rows = min_of(kRows, first + count - row);
      const auto epilogue_at = [&](Part part, Index offset, uint8_t* out) {
        return inner_epilogue(call, p, epilogues_[part], {batch, head, row + offset}, out + offset * stride, stride);
      };
      if (p.keys > 0) {
        kernels.copy_codes(p.q.at<uint8_t>(batch, head, row), p.q.strides[kToken], rows, p.depth, 0, queries,
                           query_stride);
        multiply(kernels, {queries, query_stride, nullptr, kOneSegment, 1, p.depth}, grids_[kQueries], keys,
                 epilogue_at(kScoring, 0, scores), rows, p.keys);
        if (call[kMask]) {
          kernels.combine({scores, stride, false, grids_[kScores].scale, grids_[kScores].zero},
                          {p.mask.at<uint8_t>(batch, head, row), p.mask.strides[kToken], false,
                           grids_[kMaskCodes].scale, grids_[kMaskCodes].zero},
                          false, false, epilogue_at(kMasking, 0, masked), rows, p.keys);
        }
        softmax.run(kernels, masked, stride, rows, floats, [&](Index i) { return epilogue_at(kSoftmax, i, scores); });
      }
      multiply(kernels, {scores, stride, nullptr, kOneSegment, 1, p.keys}, grids_[kWeights], values,
               p.output.at((batch * p.heads + head) * p.queries + row, 0), rows, p.width);
    }
  }

  struct Row {
    Index batch, head, query;
  };

  static Epilogue inner_epilogue(const Call& call, const Problem& p, const NodeEpilogue& declared, Row row,
                                 uint8_t* out, Index stride) {
    Epilogue epilogue = declared.unbound;
    for (int step = 0; step < epilogue.step_count; ++step) {
      if (declared.operand[step] < 0) continue;
      const HeadView& operand = p.operands[kOperands + declared.operand[step]];
      epilogue.steps[step].operand = operand.at<char>(row.batch, row.head, row.query);
      epilogue.steps[step].stride = operand.strides[kToken];
    }
    if (declared.table >= 0) epilogue.table = call[kOperands + declared.table].as<uint8_t>();
    epilogue.out = out;
    epilogue.stride = stride;
    return epilogue;
  }

  static void multiply(const KernelTable& kernels, const CodeRows& left, const Grid& grid, const PackedCodes& right,
                       const Epilogue& epilogue, Index rows, Index columns) {
    int32_t sums[kRows];
    if (right.has_zero()) kernels.sum_rows(left, rows, sums);
    Int8Product product{};
    product.left = left, product.scale = grid.scale, product.zero = grid.zero;
    product.row_sums = right.has_zero() ? sums : nullptr;
    kernels.int8_gemm(right.times(product), epilogue, rows, columns);
  }

  NodeEpilogue epilogues_[kParts];
  Grid grids_[kReadings] = {};
  bool transposed_;
};

}  // namespace

extern constinit const OperatorDefinition kStaticAttention = define_operator<StaticAttention>();

}  // namespace octavo
