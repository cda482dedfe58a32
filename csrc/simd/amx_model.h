// For tests: the instructions of amx.h in plain C++. Wherever a CPU would fault, this ends the process and says why.
#pragma once

#include <cstdio>
#include <cstdlib>

namespace octavo {
namespace {

struct MatrixUnit {
  MatrixShapes shapes;
  uint8_t registers[kMatrixRegisters][kMatrixRows][kMatrixRowBytes];
};
constinit thread_local MatrixUnit matrix_unit{};

inline void require(bool holds, const char* rule) {
  if (holds) return;
  static_cast<void>(std::fprintf(stderr, "AMX fault: %s\n", rule));
  std::abort();
}

inline void release_matrices() { matrix_unit = {}; }
inline void store_shapes(MatrixShapes& shapes) { shapes = matrix_unit.shapes; }

// It clears the registers too.
inline void load_shapes(const MatrixShapes& shapes) {
  require(shapes.palette <= 1, "there is no such palette");
  release_matrices();
  if (shapes.palette == 0) return;
  for (const uint8_t byte : shapes.reserved) require(byte == 0, "reserved bytes must be 0");
  for (int i = 0; i < 16; ++i) {
    require(i < kMatrixRegisters || (shapes.rows[i] == 0 && shapes.row_bytes[i] == 0), "reserved bytes must be 0");
    require(shapes.rows[i] <= kMatrixRows && shapes.row_bytes[i] <= kMatrixRowBytes, "a shape is too large");
    require((shapes.rows[i] == 0) == (shapes.row_bytes[i] == 0), "a shape needs both sizes or neither");
  }
  matrix_unit.shapes = shapes;
}

struct MatrixShape {
  int rows, row_bytes;
};
inline MatrixShape shape_of(int index) {
  const MatrixShapes& shapes = matrix_unit.shapes;
  require(shapes.palette == 1, "no shapes are loaded");
  require(index >= 0 && index < kMatrixRegisters && shapes.rows[index] > 0, "the register has no shape");
  require(shapes.row_bytes[index] % 4 == 0, "rows must be whole quads");
  return {shapes.rows[index], shapes.row_bytes[index]};
}

// A move goes on from the row at which the last one was interrupted.
template <class Move>
void move_rows(int index, Move move) {
  const MatrixShape shape = shape_of(index);
  uint8_t& row = matrix_unit.shapes.start_row;
  require(row < shape.rows, "the first row lies outside the register");
  for (; row < shape.rows; ++row) move(matrix_unit.registers[index][row], row, shape.row_bytes);
  row = 0;
}
template <int Register>
void load_matrix(const void* from, std::ptrdiff_t stride) {
  move_rows(Register, [&](uint8_t* line, int row, int bytes) {
    __builtin_memcpy(line, static_cast<const char*>(from) + row * stride, bytes);
  });
}
template <int Register>
void store_matrix(void* to, std::ptrdiff_t stride) {
  move_rows(Register, [&](const uint8_t* line, int row, int bytes) {
    __builtin_memcpy(static_cast<char*>(to) + row * stride, line, bytes);
  });
}

// It touches only the model's own registers, and the sanitizers would make it many times as slow.
__attribute__((no_sanitize("address", "undefined"))) inline void multiply_matrices(int sums, int codes, int weights) {
  const MatrixShape c = shape_of(sums), a = shape_of(codes), b = shape_of(weights);
  require(sums != codes && sums != weights && codes != weights, "a product needs three different registers");
  require(c.rows == a.rows && c.row_bytes == b.row_bytes && a.row_bytes == 4 * b.rows, "the shapes do not fit");
  auto& registers = matrix_unit.registers;
  for (int row = 0; row < c.rows; ++row) {
    for (int at = 0; at < c.row_bytes; at += 4) {
      uint32_t sum = 0;
      __builtin_memcpy(&sum, &registers[sums][row][at], sizeof sum);
      for (int quad = 0; quad < b.rows; ++quad) {
        OCTAVO_UNROLL for (int i = 0; i < 4; ++i) {
          sum += registers[codes][row][4 * quad + i] * static_cast<int8_t>(registers[weights][quad][at + i]);
        }
      }
      __builtin_memcpy(&registers[sums][row][at], &sum, sizeof sum);
    }
  }
  matrix_unit.shapes.start_row = 0;
}
template <int Sums, int Codes, int Weights>
void multiply_matrices() {
  multiply_matrices(Sums, Codes, Weights);
}

}  // namespace
}  // namespace octavo
