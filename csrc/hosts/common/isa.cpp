#include "hosts/common/isa.h"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <string_view>

#ifdef __x86_64__
#include <cpuid.h>
#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#endif
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace octavo {

extern const KernelTable kPortableKernels, kAvx2Kernels, kAvxVnniKernels, kAvx512Kernels, kAvx512VnniKernels,
    kNeonKernels;
extern const KernelPatch kAmxPatch, kI8mmPatch;

namespace {

// Each is preferred to those before it. A cap allows the set that it names and all earlier ones.
constexpr const char* kNames[] = {"portable", "avx2", "avxvnni", "avx512", "avx512vnni", "amx", "neon", "i8mm"};

// The units that the compiler and the assembler could build.
constexpr const KernelTable* kBuilt[] = {
    &kPortableKernels,
#ifdef OCTAVO_HAS_AVX2
    &kAvx2Kernels,
#endif
#ifdef OCTAVO_HAS_AVXVNNI
    &kAvxVnniKernels,
#endif
#ifdef OCTAVO_HAS_AVX512
    &kAvx512Kernels,
#endif
#ifdef OCTAVO_HAS_AVX512VNNI
    &kAvx512VnniKernels,
#endif
#ifdef OCTAVO_HAS_NEON
    &kNeonKernels,
#endif
};

constexpr const KernelPatch* kBuiltPatches[] = {
#ifdef OCTAVO_HAS_AMX
    &kAmxPatch,
#endif
#ifdef OCTAVO_HAS_I8MM
    &kI8mmPatch,
#endif
    nullptr,
};

struct Cpu {
  std::vector<KernelTable> tables{kPortableKernels};

  void offer(std::string_view name) {
    for (const KernelTable* table : kBuilt) {
      if (table->name == name) tables.push_back(*table);
    }
    for (const KernelPatch* patch : kBuiltPatches) {
      if (!patch || patch->name != name) continue;
      KernelTable& table = tables.emplace_back(*patch->base);
      table.name = patch->name;
      patch->apply(table);
    }
  }
};

#if defined(__x86_64__) && defined(__linux__)
// Linux ends a process that uses AMX without asking. Permission holds for all threads, and makes their signal frames
// larger, so it is refused if a signal stack is too small for that.
bool may_use_amx() {
  constexpr int kRequestPermission = 0x1023, kTileData = 18;  // Older headers have no ARCH_REQ_XCOMP_PERM.
  if (syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0) return true;
#ifdef OCTAVO_EMULATE_VNNI
  return errno != EPERM;  // Emulated AMX needs no support from the system.
#else
  return false;
#endif
}
#else
bool may_use_amx() { return false; }
#endif

#ifdef __x86_64__

struct Leaf {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  Leaf(unsigned leaf, unsigned subleaf) { __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx); }
};

constexpr bool has(unsigned bits, std::initializer_list<int> wanted) {
  return std::ranges::all_of(wanted, [bits](int bit) { return (bits >> bit & 1) != 0; });
}

Cpu detect() {
  Cpu cpu;
  const Leaf basic(1, 0), extended(7, 0);
  if (!has(basic.ecx, {12, 27, 28, 29})) return cpu;  // FMA, OSXSAVE, AVX, F16C
  unsigned saved = 0, high = 0;                       // The registers that the operating system saves.
  asm("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
  if (!has(saved, {1, 2}) || !has(extended.ebx, {5})) return cpu;  // XMM, YMM; AVX2
  cpu.offer("avx2");
  // Masks and ZMM; BMI2, AVX-512 F, DQ, BW, VL
  const bool avx512 = has(saved, {5, 6, 7}) && has(extended.ebx, {8, 16, 17, 30, 31});
#ifdef OCTAVO_EMULATE_VNNI
  const bool avx_vnni = true, avx512_vnni = avx512, amx = true;
#else
  const bool avx_vnni = extended.eax >= 1 && has(Leaf(7, 1).eax, {4}), avx512_vnni = avx512 && has(extended.ecx, {11});
  const bool amx = avx512_vnni && has(saved, {17, 18}) && has(extended.edx, {24, 25});  // Tiles; AMX-TILE, AMX-INT8
#endif
  if (avx_vnni) cpu.offer("avxvnni");
  if (avx512) cpu.offer("avx512");
  if (avx512_vnni) cpu.offer("avx512vnni");
  if (amx) cpu.offer("amx");
  return cpu;
}

#elif defined(__aarch64__) && (defined(__APPLE__) || defined(__linux__))

#ifdef __APPLE__
bool has(const char* feature) {
  int present = 0;
  size_t size = sizeof present;
  return sysctlbyname(feature, &present, &size, nullptr, 0) == 0 && present != 0;
}
bool has_dot_product() { return has("hw.optional.arm.FEAT_DotProd"); }
bool has_i8mm() { return has("hw.optional.arm.FEAT_I8MM"); }
#else
// HWCAP_ASIMDDP and HWCAP2_I8MM, which older C libraries do not name.
bool has_dot_product() { return (getauxval(AT_HWCAP) >> 20 & 1) != 0; }
bool has_i8mm() { return (getauxval(AT_HWCAP2) >> 13 & 1) != 0; }
#endif

Cpu detect() {
  Cpu cpu;
  if (has_dot_product()) cpu.offer("neon");
  if (has_dot_product() && has_i8mm()) cpu.offer("i8mm");
  return cpu;
}

#else

Cpu detect() { return {}; }

#endif

const Cpu& this_cpu() {
  static const Cpu cpu = detect();
  return cpu;
}

std::ptrdiff_t position_of(const std::string& name) { return std::ranges::find(kNames, name) - std::begin(kNames); }

}  // namespace

const std::vector<KernelTable>& supported_kernels() { return this_cpu().tables; }

const KernelTable& kernels_up_to(const std::string& cap) {
  if (!cap.empty() && position_of(cap) == std::ssize(kNames)) {
    std::string known;
    for (const char* name : kNames) known += (known.empty() ? "" : ", ") + std::string(name);
    throw std::invalid_argument("OCTAVO_ISA must be one of " + known + ", not '" + cap + "'");
  }
  const KernelTable* best = &kPortableKernels;
  for (const KernelTable& table : this_cpu().tables) {
    // AMX has not been timed on a real CPU, so it must be asked for by name.
    if (table.name == std::string_view("amx") && (cap != "amx" || !may_use_amx())) continue;
    if (position_of(table.name) <= position_of(cap)) best = &table;
  }
  return *best;
}

const KernelTable& default_kernels() {
  const char* cap = std::getenv("OCTAVO_ISA");
  return kernels_up_to(cap ? cap : "");
}

}  // namespace octavo
