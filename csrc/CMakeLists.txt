# One unit for each instruction set. Only these get wider flags than the baseline.
add_library(octavo_kernels OBJECT)
include(CheckCXXSourceCompiles)
# A compiler may know instructions that its assembler does not, so `probe` uses one. A unit that fails is left out.
function(add_kernel_unit name header probe)
  list(JOIN ARGN " " CMAKE_REQUIRED_FLAGS)
  string(TOUPPER ${name} upper)
  check_cxx_source_compiles("#include <${header}>\n${probe}\nint main() {}" OCTAVO_BUILDS_${upper})
  if(OCTAVO_BUILDS_${upper})
    target_sources(octavo_kernels PRIVATE kernels/units/${name}.cpp)
    set_source_files_properties(kernels/units/${name}.cpp PROPERTIES COMPILE_OPTIONS "${ARGN}")
    set_property(SOURCE hosts/common/isa.cpp APPEND PROPERTY COMPILE_DEFINITIONS OCTAVO_HAS_${upper})
  else()
    message(WARNING "This compiler or assembler lacks ${name}, so a CPU that has it will use slower kernels")
  endif()
endfunction()
target_sources(octavo_kernels PRIVATE kernels/units/portable.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_kernel_unit(avx2 immintrin.h "auto f(__m256i a) { return _mm256_madd_epi16(a, a); }" -mavx2 -mfma)
  add_kernel_unit(avxvnni immintrin.h "auto f(__m256i a) { return _mm256_dpbusd_avx_epi32(a, a, a); }" -mavx2 -mfma -mavxvnni)
  set(avx512 -mfma -mbmi2 -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  add_kernel_unit(avx512 immintrin.h "auto f(__m512i a) { return _mm512_madd_epi16(a, a); }" ${avx512})
  add_kernel_unit(avx512vnni immintrin.h "auto f(__m512i a) { return _mm512_dpbusd_epi32(a, a, a); }" ${avx512} -mavx512vnni)
  # A unit that patches another's table needs that unit, and leaves some functions of the headers unused.
  set(amx_base AVX512VNNI)
  set(amx_flags ${avx512} -mavx512vnni)
  if(OCTAVO_EMULATE_VNNI)
    set(amx_base AVXVNNI)
    set(amx_flags -mavx2 -mfma -mavxvnni)
  endif()
  if(OCTAVO_BUILDS_${amx_base})
    add_kernel_unit(amx immintrin.h "void f() { _tile_dpbusd(0, 1, 2); }" ${amx_flags} -mamx-tile -mamx-int8 -Wno-unused-function)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64|ARM64")
  add_kernel_unit(neon arm_neon.h "auto f(int32x4_t s, int8x16_t a) { return vdotq_s32(s, a, a); }" -march=armv8.2-a+dotprod)
  add_kernel_unit(i8mm arm_neon.h "auto f(int32x4_t s, int8x16_t a) { return vmmlaq_s32(s, a, a); }" -march=armv8.2-a+dotprod+i8mm -Wno-unused-function)
endif()
target_compile_options(octavo_kernels PRIVATE ${gnu}-fno-exceptions ${gnu}-falign-loops=32)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC would undo our interleaving of independent instructions, and copy a tile's sums on every turn of its loop.
  # It also takes its own intrinsics' placeholder registers for uninitialized.
  target_compile_options(octavo_kernels PRIVATE -fno-tree-ter -fno-tree-coalesce-vars -Wno-maybe-uninitialized -Wno-uninitialized)
  # On Arm, GCC copies the sums unless it may coalesce variables, and spills them if it schedules instructions before it
  # allocates registers.
  set_property(SOURCE kernels/units/neon.cpp kernels/units/i8mm.cpp APPEND PROPERTY COMPILE_OPTIONS -ftree-coalesce-vars -fno-schedule-insns)
endif()
if(OCTAVO_SANITIZE)
  # These checks would keep every vector in memory, which makes the kernels slow to compile. AddressSanitizer still sees
  # every access that leaves an object.
  target_compile_options(octavo_kernels PRIVATE -fno-sanitize=alignment,bounds,null,object-size,pointer-overflow,vptr)
endif()

file(GLOB operator_sources CONFIGURE_DEPENDS base/*.cpp ops/*/*.cpp)
list(FILTER operator_sources EXCLUDE REGEX /ops/light/)  # Only web plans have these.
add_library(octavo_ops OBJECT ${operator_sources})
target_compile_options(octavo_ops PRIVATE ${gnu}-fno-exceptions)

find_package(Threads REQUIRED)
add_library(octavo_core STATIC hosts/common/isa.cpp hosts/common/scratch_pool.cpp $<TARGET_OBJECTS:octavo_kernels> $<TARGET_OBJECTS:octavo_ops>)
target_link_libraries(octavo_core PUBLIC Threads::Threads)

add_library(octavo SHARED hosts/ort/kernel.cpp hosts/ort/library.cpp hosts/ort/pool_size.cpp)
target_link_libraries(octavo PRIVATE octavo_core)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # onnxruntime unloads the library with the options that loaded it, which a session can outlive.
  target_link_options(octavo PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/hosts/ort/exports.map LINKER:-z,nodelete)
endif()
install(TARGETS octavo LIBRARY DESTINATION octavo RUNTIME DESTINATION octavo)

if(OCTAVO_PYTHON)
  set(PYBIND11_FINDPYTHON ON)
  find_package(pybind11 CONFIG REQUIRED)
  # Each pip command puts pybind11 in a new folder. The copies change only if their text does, so the objects stay valid.
  file(GLOB_RECURSE pybind11_headers RELATIVE ${pybind11_INCLUDE_DIR} ${pybind11_INCLUDE_DIR}/pybind11/*.h)
  foreach(header ${pybind11_headers})
    configure_file(${pybind11_INCLUDE_DIR}/${header} include/${header} COPYONLY)
  endforeach()
  # Most of the time to compile these goes to pybind11's templates, so they are one unit, and lightly optimized.
  add_library(octavo_bindings OBJECT hosts/python/array_operator.cpp hosts/python/declarations.cpp hosts/python/module.cpp)
  set_target_properties(octavo_bindings PROPERTIES UNITY_BUILD ON)
  target_compile_options(octavo_bindings PRIVATE -O1)
  target_include_directories(octavo_bindings SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/include ${Python_INCLUDE_DIRS})
  pybind11_add_module(_native NO_EXTRAS $<TARGET_OBJECTS:octavo_bindings>)
  target_link_libraries(_native PRIVATE octavo_core)
  install(TARGETS _native LIBRARY DESTINATION octavo)
endif()
