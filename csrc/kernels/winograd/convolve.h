// A convolution by Winograd's algorithm, on the squares of one task. transforms.h has the arithmetic.
//
// The squares' codes are transformed first. Then, for one group of columns after another, each point is a matrix
// product of squares by channels, and each square's sums are transformed back and finished. A point's weights are read
// from a far cache or memory once, in order, and then serve all the squares from L1.
//
// Scratch holds both intermediate forms:
//   codes  [points][tiles of squares][segments][registers of channels][squares of a tile][channels of a register]
//   sums   [squares][points][columns of a group]
// A tile thus reads its codes as one stream, through one pointer.
#pragma once

#include "kernels/gemm/int8_finish.h"
#include "kernels/winograd/weights.h"

namespace octavo {
namespace {

constexpr int kRegisterBytes = OCTAVO_REGISTER_BYTES, kRegisterChannels = kRegisterBytes / 2;
constexpr int kGroupVecs = greater(1, 2 / kParts);
constexpr Index kTileBytes = Index{kPairTileRows} * kRegisterBytes;  // One register of channels for each square.

struct WinogradScratch {
  Index segments, tile_stride, point_stride, code_bytes, sum_bytes;

  WinogradScratch(const WinogradLayer& layer, Index squares) : segments(layer.segments_down * layer.segments_across) {
    const Index points = layer.lines == 1 ? kPoints : kPoints * kPoints;
    tile_stride = segments * ((layer.channels + kRegisterChannels - 1) / kRegisterChannels) * kTileBytes;
    // An odd number of cache lines, so that the points spread over the cache's sets.
    point_stride = (((squares + kPairTileRows - 1) / kPairTileRows * tile_stride + 63) / 64 | 1) * 64;
    code_bytes = points * point_stride;
    sum_bytes = squares * points * kGroupVecs * kVectorBytes;
  }
};

Index winograd_scratch_bytes(const WinogradLayer& layer, Index squares) {
  const WinogradScratch scratch(layer, squares);
  return scratch.code_bytes + scratch.sum_bytes;
}

// What the tiles of one group of columns share.
struct PairProduct {
  Index segments, pairs;  // The depth is `pairs` pairs of channels for each segment.
  Index panel_stride;     // In bytes, as is the next.
  Index sum_stride;       // From one square to the next.
  Lookahead ahead;
};

// `Rows` squares by `Registers` registers of columns, for one point.
template <int Rows, int Registers>
__attribute__((noinline)) void multiply_pairs(const char* codes, const char* weights, char* out, PairProduct& product) {
  IntRegister sums[Rows][Registers] = {};
  const Index second = kParts > 1 ? kRegisterBytes : product.panel_stride;
  Lookahead ahead = product.ahead;
  const auto add = [&](const char* pair) OCTAVO_ALWAYS {
    IntRegister held[Registers];
    OCTAVO_UNROLL for (int i = 0; i < Registers; ++i) { held[i] = read<IntRegister>(weights + i * second); }
    weights += kVectorBytes;
    ahead.advance();
    if constexpr (kParts == 1 && Registers > 1) prefetch_to_l2(ahead.address + second);
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
      add_broadcast_pairs<Registers>(sums[r], pair + r * kRegisterBytes, held);
    }
  };
  for (Index segment = product.segments; segment > 0; --segment) {
#ifdef __wasm__
    // One loop, since short inner loops are slow in V8. At the end of this square's register, adding kOthers makes `at`
    // carry past the registers of the tile's other squares.
    constexpr Index kOthers = kTileBytes - kRegisterBytes;
    const Index end = product.pairs / kRegisterLanes * kTileBytes + product.pairs % kRegisterLanes * 4;
    Index at = 0;
#pragma clang loop unroll(disable)
    do {
      const char* pair = codes + at;
      asm("" : "+r"(pair), "+r"(weights));  // As in wasm/rows.h.
      add(pair);
      at = (at + kOthers + 4) & ~kOthers;
    } while (at != end);
    codes += (end + kTileBytes - 1) & -kTileBytes;
#else
    for (Index left = product.pairs; left > 0; left -= kRegisterLanes, codes += kTileBytes) {
      const char *pair = codes, *end = codes + 4 * lesser<Index>(left, kRegisterLanes);
      do {
        add(pair);
      } while ((pair += 4) != end);
    }
#endif
  }
  product.ahead.address = ahead.address;
  const Index stride = product.sum_stride;
  OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
    OCTAVO_UNROLL for (int i = 0; i < Registers; ++i) { write(out + r * stride + i * kRegisterBytes, sums[r][i]); }
  }
}

template <int Registers, int Rows = kPairTileRows>
OCTAVO_INLINE void multiply_some_pairs(Index rows, const char* codes, const char* weights, char* out,
                                       PairProduct& product) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_some_pairs<Registers, Rows - 1>(rows, codes, weights, out, product);
  }
  multiply_pairs<Rows, Registers>(codes, weights, out, product);
}

template <int Lines>
class WinogradTask {
 public:
  WinogradTask(const WinogradProduct& product, const Int8Product& terms, const Epilogue& epilogue,
               const Square* squares, Index count)
      : finish_(terms, epilogue),
        product_(product),
        layout_(product.layer, count),
        squares_(squares),
        count_(count),
        codes_(static_cast<char*>(product.scratch)),
        sums_(codes_ + layout_.code_bytes) {}

  void run(Index columns) {
    for (Index first = 0; first < count_; first += kPairTileRows) transform_tile(first);
    for_pieces<kGroupVecs * kLanes>(columns, [&](Index column, int count) OCTAVO_ALWAYS {
      count > kLanes ? run_group<kGroupVecs>(column, count - kLanes) : run_group<1>(column, count);
    });
    for (const Square* square = squares_; square != squares_ + count_; ++square) {
      const int together = product_.pixel_rows == 1 ? square->width : 1;
      for (int y = 0; y < square->lines; ++y) {
        for (int x = 0; x < square->width; x += together)
          finish_.apply_table(row_of(*square, y, x), together, 0, columns);
      }
    }
  }

 private:
  static constexpr int kPointsDown = Form<Lines>::kPointsDown, kAllPoints = Form<Lines>::kAllPoints;

  [[nodiscard]] OCTAVO_INLINE Index row_of(const Square& square, int y, int x) const {
    return square.row + y * product_.line_rows + x * product_.pixel_rows;
  }

  __attribute__((noinline)) void transform_tile(Index first) const {
    const WinogradProduct p = product_;
    const Index point_stride = layout_.point_stride, rows = lesser<Index>(kPairTileRows, count_ - first);
    char* to = codes_ + first / kPairTileRows * layout_.tile_stride;
    for (Index down = 0; down < p.layer.segments_down; ++down) {
      for (Index across = 0; across < p.layer.segments_across; ++across) {
        const uint8_t* segment =
            p.codes + down * Form<Lines>::kTapsDown * p.line_stride + across * kTaps * p.pixel_stride;
        for (Index channel = 0; channel < p.layer.channels; channel += kRegisterChannels, to += kTileBytes) {
          for (Index r = 0; r < rows; ++r) {
            transform_square(segment + squares_[first + r].offset + channel, p.line_stride, p.pixel_stride,
                             to + r * kRegisterBytes, point_stride);
          }
        }
      }
    }
  }

  // Codes beyond the last channel belong to the next pixel. They meet no weights, or weights of 0.
  static OCTAVO_INLINE void transform_square(const uint8_t* codes, Index line_stride, Index pixel_stride, char* to,
                                             Index point_stride) {
    UnsignedShorts lines[kPointsDown][kPoints];
    OCTAVO_UNROLL for (int y = 0; y < kPointsDown; ++y, codes += line_stride) {
      keep_in_register(codes);
      UnsignedShorts pixels[kPoints];
      OCTAVO_UNROLL for (int x = 0; x < kPoints; ++x) {
        pixels[x] = UnsignedShorts(load_shorts(codes + x * pixel_stride));
      }
      spread_codes(pixels, lines[y]);
    }
    OCTAVO_UNROLL for (int x = 0; x < kPoints; ++x, to += point_stride) {
      keep_in_register(to);
      if constexpr (Form<Lines>::kBothAxes) {
        UnsignedShorts points[kPoints];
        spread_codes({lines[0][x], lines[1][x], lines[2][x], lines[3][x], lines[4][x], lines[5][x]}, points);
        OCTAVO_UNROLL for (int y = 0; y < kPoints; ++y) { write(to + y * kPoints * point_stride, points[y]); }
      } else {
        write(to, lines[0][x]);
      }
    }
  }

  // Otherwise the compiler computes all 36 addresses ahead, and reloads each from the stack.
  template <class T>
  static OCTAVO_INLINE void keep_in_register(T*& pointer) {
    asm("" : "+r"(pointer));
  }

  template <int Vecs>
  void run_group(Index column, int last_lanes) {
    multiply<Vecs>(column);
    finish_.start_group<Vecs>(column);
    finish_squares<Vecs>({0, 1, column, last_lanes});
  }

  template <int Vecs>
  __attribute__((noinline)) void multiply(Index column) const {
    constexpr int kRegisters = lesser(2, Vecs * kParts);
    constexpr Index kSumBytes = Index{Vecs} * kVectorBytes, kLeastDistance = 2048;
    const Index pairs = (product_.layer.channels + 1) / 2, turns = layout_.segments * pairs,
                point_bytes = turns * kVectorBytes;
    const Index tiles = (count_ + kPairTileRows - 1) / kPairTileRows, panel_bytes = kAllPoints * point_bytes;
    const char* weights = reinterpret_cast<const char*>(product_.weights) + column / kPanel * panel_bytes;
    PairProduct product{layout_.segments, pairs, panel_bytes, kAllPoints * kSumBytes, {}};
    for (int point = 0; point < kAllPoints; ++point, weights += point_bytes) {
      product.ahead = Lookahead(weights, greater(point_bytes, kLeastDistance), point_bytes, product_.weights_end,
                                tiles * turns * (Vecs * kParts / kRegisters));
      const char* codes = codes_ + point * layout_.point_stride;
      for (Index first = 0; first < count_; first += kPairTileRows, codes += layout_.tile_stride) {
        char* out = sums_ + (first * kAllPoints + point) * kSumBytes;
        for (int at = 0; at < kSumBytes; at += kRegisters * kRegisterBytes)
          multiply_some_pairs<kRegisters>(count_ - first, codes, weights + at, out + at, product);
      }
    }
  }

  template <int Vecs>
  __attribute__((noinline)) void finish_squares(const Strip strip) const {
    for (Index index = 0; index < count_; ++index) {
      const Square square = squares_[index];
      const I32(*points)[Vecs] = reinterpret_cast<const I32(*)[Vecs]>(sums_) + index * kAllPoints;
      I32 lines[Lines * kPoints][Vecs];
      if constexpr (Form<Lines>::kBothAxes) {
        OCTAVO_UNROLL for (int i = 0; i < kPoints * Vecs; ++i) {
          I32 column[kResults];
          restore([&](int y) OCTAVO_ALWAYS { return load_words(&points[y * kPoints + i / Vecs][i % Vecs]); }, column);
          OCTAVO_UNROLL for (int y = 0; y < kResults; ++y) {
            store_words(&lines[y * kPoints + i / Vecs][i % Vecs], column[y]);
          }
        }
        points = lines;
      }
      for (int y = 0; y < square.lines; ++y, points += kPoints) finish_line<Vecs>(points, strip, square, y);
    }
  }

  template <int Vecs>
  OCTAVO_INLINE void finish_line(const I32 (*points)[Vecs], const Strip& strip, const Square& square, int y) const {
    I32 products[kResults][Vecs];
    OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
      I32 results[kResults];
      restore([&](int x) OCTAVO_ALWAYS { return load_words(&points[x][v]); }, results);
      OCTAVO_UNROLL for (int x = 0; x < kResults; ++x) { products[x][v] = Form<Lines>::exact_sums(results[x]); }
    }
    if (square.width == kResults && product_.pixel_rows == 1)
      return finish_rows<kResults, Vecs>(products, strip, row_of(square, y, 0));
    // Indexing `products` by a variable would keep it out of registers on the usual path too.
    I32 copy[kResults][Vecs];
    OCTAVO_UNROLL for (int i = 0; i < kResults * Vecs; ++i) { copy[i / Vecs][i % Vecs] = products[i / Vecs][i % Vecs]; }
    for (int x = 0; x < square.width; ++x) finish_rows<1, Vecs>(copy + x, strip, row_of(square, y, x));
  }

  template <int Rows, int Vecs>
  OCTAVO_INLINE void finish_rows(const I32 (*products)[Vecs], const Strip& strip, Index row) const {
    I32 sums[Rows][Vecs];
    finish_.start_sums(sums, row, strip.column);
    OCTAVO_FOR_TILE (r, v) sums[r][v] = sums[r][v] + products[r][v];
    finish_.finish(sums, strip, row);
  }

  Int8Finish finish_;
  const WinogradProduct& product_;
  const WinogradScratch layout_;
  const Square* squares_;
  const Index count_;
  char *codes_, *sums_;
};

void winograd_convolve(const WinogradProduct& product, const Int8Product& terms, const Epilogue& epilogue,
                       const Square* squares, Index count, Index columns) {
  if (product.layer.lines == 1) return WinogradTask<1>(product, terms, epilogue, squares, count).run(columns);
  WinogradTask<kResults>(product, terms, epilogue, squares, count).run(columns);
}

#ifdef OCTAVO_MULTIPLIES_BYTES
// Fitted on Zen 3, where a product costs 1.12. On Intel's three vector ports it costs 4 / 3.
constexpr WinogradCosts kWinogradCosts{.product = 1.2F, .input = 7, .output = 11, .weight_byte = 9, .direct_input = 4};
#elif defined(OCTAVO_WIDENS_QUADS)
// WebAssembly's direct way multiplies pairs of 16 bits too, and is so slow that memory keeps up more easily.
constexpr WinogradCosts kWinogradCosts{.product = 1.1F, .input = 5, .output = 8, .weight_byte = 4, .direct_input = 4};
#else
// With VNNI, an instruction multiplies half as many pairs as bytes. These follow trials on Ice Lake, whose fast
// multipliers and slow L3 make it gain less than Zen 4.
constexpr WinogradCosts kWinogradCosts{
    .product = 2.2F, .input = 16, .output = 30, .weight_byte = 40, .direct_input = 0};
#endif

constexpr WinogradKernels kWinogradKernels{
    .costs = kWinogradCosts,
    .tile_squares = kPairTileRows,
    .tile_columns = Index{kGroupVecs} * kLanes,
    .register_channels = kRegisterChannels,
    .transform_weights = transform_weights,
    .scratch_bytes = winograd_scratch_bytes,
    .convolve = winograd_convolve,
};

}  // namespace
}  // namespace octavo
