// From a tile's exact sums to its stored results. Every way of computing the sums ends here, so all give the same bits.
//
// Zero points cost no pass of their own, because
//   sum((a - za)(w - zw)) = sum(a w) - za * sum(w - zw) - zw * sum(a)
// and the sums start from the last two terms. That holds just as well with kCodeOffset taken off both a and za.
#pragma once

#include "kernels/gemm/requantize.h"

namespace octavo {
namespace {

// The output and the operand of an epilogue, for prefetching rows that lie too far apart for the hardware to do so.
struct FarRows {
  Index item_bytes = 0;
  const void *out = nullptr, *operand = nullptr;
  Index out_stride = 0, operand_stride = 0;

  // A tile of codes fetches the whole cache line that it begins.
  template <int Rows, int Vecs>
  OCTAVO_INLINE void prefetch(Index row, Index column) const {
    if (!out || column * item_bytes % 64 != 0) return;
    const auto fetch = [&](const void* origin, Index stride) OCTAVO_ALWAYS {
      const char* at = static_cast<const char*>(origin) + (row * stride + column) * item_bytes;
      OCTAVO_FOR_TILE (r, v) prefetch_to_l1(at + (r * stride + v * kLanes) * item_bytes);
    };
    fetch(out, out_stride);
    if (operand) fetch(operand, operand_stride);
  }
};

class Int8Finish {
 public:
  Int8Finish(const Int8Product& product, const Epilogue& epilogue)
      : product_(product), floats_(epilogue), codes_(epilogue, !product.row_scales) {}

  // Call before the tiles of each group of columns.
  template <int Vecs>
  OCTAVO_INLINE void start_group(Index column) {
    const Int8Product& p = product_;
    OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
      const Index at = column + Index{v} * kLanes;
      start_[v] = load_words(p.column_sums + at) * splat_int(p.row_zeros ? -1 : kCodeOffset - p.zero);
      if (!p.column_scales) continue;
      factor_[v] = load(p.column_scales + at) * splat(p.row_scales ? 1 : p.scale * codes_.inverse_scale);
      bias_[v] = p.bias ? load(p.bias + at) * splat(codes_.inverse_scale) : splat(0);
    }
  }

  template <int Rows, int Vecs>
  OCTAVO_INLINE void prefetch(Index row, Index column) const {
    if (codes_.applies) return codes_.prefetch<Rows>(row, column);
    floats_.prefetch<Rows, Vecs>(row, column);
  }

  template <int Rows, int Vecs>
  OCTAVO_INLINE void start_sums(I32 (&sums)[Rows][Vecs], Index row, Index column, int vec = 0) const {
    const Int8Product& p = product_;
    if (p.row_zeros) {
      OCTAVO_FOR_TILE (r, v) sums[r][v] = start_[vec + v] * splat_int(p.row_zeros[row + r] - kCodeOffset);
    } else {
      OCTAVO_FOR_TILE (r, v) sums[r][v] = start_[vec + v];
    }
    if (p.column_zeros) {
      const I32 offsets = splat_int(static_cast<int32_t>(kCodeOffset * p.left.segments * p.left.depth));
      OCTAVO_FOR_TILE (r, v) {
        const I32 row_sum = splat_int(p.row_sums[row + r]) - offsets;
        sums[r][v] = sums[r][v] - load_words(p.column_zeros + column + v * kLanes) * row_sum;
      }
    }
  }

  template <int Rows, int Vecs>
  OCTAVO_INLINE void finish(I32 (&sums)[Rows][Vecs], const Strip& strip, Index row) const {
    F32 y[Rows][Vecs];
    if (floats_.epilogue.store == Store::kSums) {
      OCTAVO_FOR_TILE (r, v) y[r][v] = from_bits(sums[r][v]);
    } else if (const float* scales = product_.row_scales) {
      OCTAVO_FOR_TILE (r, v) y[r][v] = fma(to_float(sums[r][v]), factor_[v] * splat(scales[row + r]), bias_[v]);
    } else {
      OCTAVO_FOR_TILE (r, v) y[r][v] = fma(to_float(sums[r][v]), factor_[v], bias_[v]);
    }
    if (codes_.applies) return codes_.finish(y, strip, row);
    floats_.finish(y, strip, row);
  }

  // The arrays that finishing will write and read, as far as prefetching them helps.
  [[nodiscard]] FarRows far_rows() const {
    constexpr Index kNear = 256;  // The hardware's prefetcher follows rows of codes that are no further apart.
    const Epilogue& epilogue = floats_.epilogue;
    if (codes_.applies && codes_.stride > kNear)
      return {1, codes_.out, codes_.residual, codes_.stride, codes_.residual_stride};
    if (epilogue.store == Store::kCodes) return {};
    const Step* add = floats_.add;
    return {sizeof(float), epilogue.out, add ? add->operand : nullptr, epilogue.stride, add ? add->stride : 0};
  }

  // What the sums start from if they are staged: the terms that are the same for every row.
  [[nodiscard]] const I32* staged_starts() const {
    static constexpr I32 kZeros[kMostVecs] = {};
    return has_row_terms() ? kZeros : start_;
  }

  // Finishes sums that wait in L1, in vectors `vec` and on of each row of the group, and overwrites them.
  template <int Vecs>
  __attribute__((noinline)) void finish_staged(I32 (*staged)[kMostVecs], Index rows, int vec,
                                               const Strip& given) const {
    const Strip strip = given;
    const Int8Product& p = product_;
    // If the rows' zero points are the only correction, it is applied while the sums are stored. Any other correction
    // takes a pass of its own first.
    const uint8_t* zeros = p.column_zeros || floats_.epilogue.store == Store::kSums ? nullptr : p.row_zeros;
    for (Index r = 0; has_row_terms() && !zeros && r < rows; ++r) {
      I32 terms[1][Vecs];
      start_sums(terms, strip.row + r, strip.column, vec);
      OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
        store_words(&staged[r][vec + v], load_words(&staged[r][vec + v]) + terms[0][v]);
      }
    }
    F32 factor[Vecs], bias[Vecs];
    OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
      factor[v] = from_bits(load_words(&factor_[vec + v]));
      bias[v] = from_bits(load_words(&bias_[vec + v]));
    }
    const auto sums = [&](Index r, int v) OCTAVO_ALWAYS { return load_words(&staged[r][vec + v]); };
    const auto scaled = [&](Index r, int v) OCTAVO_ALWAYS { return fma(to_float(sums(r, v)), factor[v], bias[v]); };
    if (codes_.applies) return store_staged_codes<Vecs>(rows, strip, scaled);

    const Epilogue& epilogue = floats_.epilogue;
    const bool is_final =
        floats_.in_registers && (kParts == 1 || strip.last_lanes == kLanes || epilogue.step_count == 0);
    const Destination to =
        is_final ? Destination{element(static_cast<float*>(epilogue.out), epilogue.stride, strip.row, strip.column),
                               epilogue.stride}
                 : Destination{reinterpret_cast<float*>(*staged + vec), Index{kMostVecs} * kLanes};
    const int last_lanes = is_final ? strip.last_lanes : kLanes;
    const Step* add = is_final ? floats_.add : nullptr;
    const Index add_stride = add ? add->stride : 0;
    const float* added =
        add ? element(static_cast<const float*>(add->operand), add_stride, strip.row, strip.column) : nullptr;
    const Clamp clamp = is_final ? floats_.clamp : Clamp();
    const auto store_all = [&](auto value) OCTAVO_ALWAYS {
      if (!added && !clamp.applies && last_lanes == kLanes) {  // A shallow product would notice even the tests below.
        for (Index r = 0; r < rows; ++r) {
          F32 y[Vecs];
          OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) { y[v] = value(r, v); }
          OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) { store(to.values + r * to.stride + v * kLanes, y[v]); }
        }
        return;
      }
      for (Index r = 0; r < rows; ++r) {
        OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
          const int lanes = v + 1 < Vecs ? kLanes : last_lanes;
          F32 y = value(r, v);
          if (added) y = y + load(added + r * add_stride + v * kLanes, kParts > 1 ? kLanes : lanes);
          if (clamp.applies) y = clamp(y);
          store(to.values + r * to.stride + v * kLanes, y, lanes);
        }
      }
    };
    if (epilogue.store == Store::kSums) {
      store_all([&](Index r, int v) OCTAVO_ALWAYS { return from_bits(sums(r, v)); });
    } else if (const float* scales = p.row_scales) {
      static constexpr uint8_t kNoZero = 0;
      const uint8_t* row_zeros = zeros ? zeros + strip.row : &kNoZero;
      const Index zero_stride = zeros ? 1 : 0;
      I32 start[Vecs];
      OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) { start[v] = load_words(&start_[vec + v]); }
      store_all([&](Index r, int v) OCTAVO_ALWAYS {
        const I32 all = sums(r, v) + start[v] * splat_int(row_zeros[r * zero_stride]);
        return fma(to_float(all), factor[v] * splat(scales[strip.row + r]), bias[v]);
      });
    } else {
      store_all(scaled);
    }
    if (!is_final) run_epilogue(epilogue, {to.values, to.stride, strip.row, strip.column, rows, strip.columns<Vecs>()});
  }

  // Call once `finish` has covered these results.
  OCTAVO_INLINE void apply_table(Index row, Index rows, Index column, Index columns) const {
    codes_.apply_table(row, rows, column, columns);
  }

 private:
  [[nodiscard]] bool has_row_terms() const { return product_.row_zeros || product_.column_zeros; }

  template <int Vecs, class Scaled>
  OCTAVO_INLINE void store_staged_codes(Index rows, Strip strip, Scaled scaled) const {
    CodeFinish codes = codes_;
    Index done = 0;
    const auto take = [&](auto together) OCTAVO_ALWAYS {
      constexpr int Rows = together;  // NOLINT(readability-identifier-naming): as the tile macro names it
      for (; done + Rows <= rows; done += Rows) {
        F32 y[Rows][Vecs];
        OCTAVO_FOR_TILE (r, v) y[r][v] = scaled(done + r, v);
        codes.finish(y, strip, strip.row + done);
      }
    };
    // The usual case gets a loop of its own, in which the compiler knows both conditions.
    if (!codes.residual && strip.last_lanes == kLanes) {
      strip.last_lanes = kLanes;
      take(Constant<kMostVecs / Vecs>{});
    }
    take(Constant<kMostVecs / Vecs>{});
    take(Constant<1>{});
  }

  I32 start_[kMostVecs];
  F32 factor_[kMostVecs] = {}, bias_[kMostVecs] = {};
  const Int8Product& product_;
  const FloatFinish floats_;
  const CodeFinish codes_;
};

}  // namespace
}  // namespace octavo
