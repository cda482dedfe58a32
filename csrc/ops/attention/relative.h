// Relative position terms as DeBERTa has them: a token times the row of a table that an index picks for each pair.
#pragma once

#include "ops/attention/sequences.h"

namespace octavo {

// term[a][b] = scale * token[a] . table[head][index[a][b]], where `a` is a query and `b` a key, or the reverse.
class RelativeTerm {
 public:
  // The table is [heads, rows, depth], and the index [tokens, others] at the input after it. Both may be absent.
  Status bind(Call& call, int input, Index heads, Index depth, Index tokens, Index others, float scale);
  explicit operator bool() const { return table_ != nullptr; }

  // The floats that `multiply` needs.
  [[nodiscard]] Index scratch(Index tokens) const { return table_ ? (tokens + depth_) * stride() : 0; }
  // Multiplies the tokens by the rows that the index picks anywhere: for a short text, a small part of the table.
  const float* multiply(const KernelTable& kernels, Index head, const float* tokens, Index token_stride, Index count,
                        float* scratch) const;
  // The term for the places `a` and `b`, where row `token` of the products belongs to place `a`.
  [[nodiscard]] float at(const float* products, Index token, Index a, Index b) const {
    const Index row = index_[a * others_ + b];
    return products[token * stride() + (row < 0 ? row + rows_ : row) - first_] * scale_;
  }

 private:
  [[nodiscard]] Index stride() const { return round_up(count_, kPanel); }

  const float* table_ = nullptr;
  const int64_t* index_ = nullptr;
  Index rows_ = 0, depth_ = 0, others_ = 0, first_ = 0, count_ = 0;
  float scale_ = 1;
};

}  // namespace octavo
