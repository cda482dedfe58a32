// Checks what surrounds the AMX kernels: the request for permission, the state that they leave, and the model's rules.
// The kernels themselves run on the model in the sanitized build.
#define OCTAVO_EMULATE_VNNI
#define OCTAVO_HAS_AVXVNNI
#define OCTAVO_HAS_AMX
#define OCTAVO_REGISTER_BYTES 16

#include <sys/wait.h>

#include <csignal>
#include <cstdarg>
#include <cstring>

#include "hosts/common/isa.cpp"
#include "simd/amx.h"

#define CHECK(condition) octavo::require(condition, "the check failed: " #condition)

namespace octavo {

constexpr KernelTable named(const char* name) {
  KernelTable table{};
  table.name = name;
  return table;
}
const KernelTable kPortableKernels = named("portable"), kAvxVnniKernels = named("avxvnni");
const KernelPatch kAmxPatch{"amx", &kAvxVnniKernels, [](KernelTable&) {}};

namespace {

int requests = 0;
bool refuses = false;

void check_permission() {
  const auto choice = [](const char* cap) { return std::string(kernels_up_to(cap).name); };
  CHECK(choice("") == "avxvnni" && choice("avx512vnni") == "avxvnni" && choice("neon") == "avxvnni");
  CHECK(requests == 0);
  refuses = true;
  CHECK(choice("amx") == "avxvnni" && requests == 1);
  refuses = false;
  CHECK(choice("amx") == "amx" && requests == 2);
}

// Three registers that fit each other.
constexpr MatrixShapes kSmall{1, 0, {}, {8, 12, 8}, {5, 5, 3}};
constexpr MatrixShapes kFull{1, 0, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};

void check_state() {
  for (const MatrixShapes& before : {MatrixShapes{}, kSmall, kFull}) {
    MatrixShapes found{};
    load_shapes(before);
    {
      const FullMatrices scope;
      store_shapes(found);
      CHECK(std::memcmp(&found, &kFull, sizeof found) == 0);
    }
    store_shapes(found);
    CHECK(std::memcmp(&found, &before, sizeof found) == 0);
  }
}

template <class Change, class Use>
bool faults(Change change, Use use) {
  if (fork() == 0) {
    MatrixShapes shapes = kSmall;
    change(shapes);
    std::fclose(stderr);
    std::signal(SIGABRT, [](int) { std::_Exit(1); });
    load_shapes(shapes);
    use();
    std::_Exit(0);
  }
  int status = 0;
  wait(&status);
  return status != 0;
}

void check_rules() {
  static uint8_t memory[kMatrixRowBytes];
  const auto same = [](MatrixShapes&) {};
  const auto nothing = [] {};
  const auto load = [] { load_matrix<0>(memory, 0); };
  const auto multiply = [] { multiply_matrices<0, 1, 2>(); };
  CHECK(!faults(same, [&] { load(), multiply(), store_matrix<0>(memory, 0); }));
  CHECK(faults([](MatrixShapes& s) { s.palette = 2; }, nothing));
  CHECK(faults([](MatrixShapes& s) { s.reserved[3] = 1; }, nothing));
  CHECK(faults([](MatrixShapes& s) { s.rows[8] = 1, s.row_bytes[8] = 4; }, nothing));
  CHECK(faults([](MatrixShapes& s) { s.rows[0] = 17; }, nothing));
  CHECK(faults([](MatrixShapes& s) { s.row_bytes[0] = 68; }, nothing));
  CHECK(faults([](MatrixShapes& s) { s.rows[0] = 0; }, nothing));
  CHECK(faults([](MatrixShapes& s) { s.palette = 0; }, load));
  CHECK(faults([](MatrixShapes& s) { s.row_bytes[0] = 6; }, load));
  CHECK(faults([](MatrixShapes& s) { s.start_row = 5; }, load));
  CHECK(faults([](MatrixShapes& s) { s.rows[1] = 4; }, multiply));
  CHECK(faults([](MatrixShapes& s) { s.rows[2] = 4; }, multiply));
  CHECK(faults([](MatrixShapes& s) { s.row_bytes[2] = 4; }, multiply));
  CHECK(faults([](MatrixShapes& s) { s = kFull; }, [] { multiply_matrices<0, 1, 1>(); }));
  CHECK(faults(same, [] { load_matrix<3>(memory, 0); }));
  CHECK(faults(same, [&] { release_matrices(), load(); }));
}

}  // namespace
}  // namespace octavo

// Takes the place of the C library's, and so of the operating system.
extern "C" long syscall(long number, ...) noexcept {
  va_list arguments;
  va_start(arguments, number);
  const int request = va_arg(arguments, int), feature = va_arg(arguments, int);
  va_end(arguments);
  CHECK(number == SYS_arch_prctl && request == 0x1023 && feature == 18);  // ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA
  ++octavo::requests;
  errno = EPERM;
  return octavo::refuses ? -1 : 0;
}

int main() {
  octavo::check_permission();
  octavo::check_state();
  octavo::check_rules();
}
