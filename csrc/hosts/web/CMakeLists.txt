# The WebAssembly binaries. `npm run build` in web/ runs this; the Python package does not need it.
cmake_minimum_required(VERSION 3.20)
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR wasm32)
find_program(CMAKE_CXX_COMPILER NAMES $ENV{OCTAVO_WASM_CXX} clang++-19 clang++ REQUIRED)
set(CMAKE_CXX_COMPILER_TARGET wasm32-wasi)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
project(octavo_web LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_EXECUTABLE_SUFFIX_CXX .wasm)
include_directories(../..)
add_compile_options(-O2 -DNDEBUG -Wall -Wextra -ffp-contract=off -fno-math-errno -fno-exceptions -fno-rtti
                    -msimd128 -matomics -mbulk-memory -mnontrapping-fptoint)
add_link_options(-nostdlib LINKER:--no-entry,--strip-all,--compress-relocations)

file(GLOB operator_sources CONFIGURE_DEPENDS ../../base/*.cpp ../../ops/*/*.cpp)
add_library(common OBJECT ${operator_sources} exports.cpp heap.cpp node.cpp thread_pool.cpp)
# Operators mostly check their inputs and call kernels, so they are compiled for size. The light ones hold their loops.
list(FILTER operator_sources EXCLUDE REGEX "/(base|light)/")
set_source_files_properties(${operator_sources} PROPERTIES COMPILE_OPTIONS -Os)

function(add_binary name)
  add_executable(${name} ../../kernels/units/wasm.cpp)
  target_compile_options(${name} PRIVATE ${ARGN})
  target_link_libraries(${name} PRIVATE common c)
  # wasi-libc is built without atomics. We take only pure functions from it, and an allocator that heap.cpp locks.
  # The memory's sizes are repeated in web/src/memory.ts. With the stack first, an overflow traps.
  target_link_options(${name} PRIVATE
    LINKER:--import-memory,--shared-memory,--no-check-features,--initial-memory=2097152,--max-memory=2147483648
    LINKER:--stack-first,-z,stack-size=1048576,--export=__stack_pointer)
endfunction()
add_binary(octavo-simd128)
add_binary(octavo-relaxed -mrelaxed-simd)
add_binary(octavo-signed -mrelaxed-simd -DOCTAVO_SIGNED_DOT)
install(TARGETS octavo-simd128 octavo-relaxed octavo-signed DESTINATION .)

# tests/web builds this, to check the signed binary's arithmetic on x86.
add_binary(modelled-signed -mrelaxed-simd -DOCTAVO_SIGNED_DOT -DOCTAVO_MODELS_DOT)
set_target_properties(modelled-signed PROPERTIES EXCLUDE_FROM_ALL ON)
