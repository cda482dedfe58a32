cmake_minimum_required(VERSION 3.20)
project(octavo LANGUAGES CXX)

option(OCTAVO_PYTHON "Build the Python module as well as the custom-op library" ON)
option(OCTAVO_EMULATE_VNNI "For tests: let any CPU with AVX2 run the VNNI and AMX kernels, slowly" OFF)
option(OCTAVO_SANITIZE "For tests: stop at the first bad access or undefined behaviour" OFF)

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "Octavo needs GCC or Clang, not ${CMAKE_CXX_COMPILER_ID}. On Windows, set CMAKE_ARGS to '-T ClangCL'.")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# The kernels unroll what they need. -O3 would only lengthen the build.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
include_directories(csrc)
if(MSVC)
  # clang-cl ignores most of GCC's options unless they have this prefix, and takes -Wall for every warning there is.
  set(gnu /clang:)
  add_compile_definitions(_CRT_SECURE_NO_WARNINGS)
endif()
# A multiply and an add fuse only where the source says so, which keeps the bits the same on every CPU.
add_compile_options(${gnu}-ffp-contract=off ${gnu}-fno-math-errno $<IF:$<BOOL:${MSVC}>,-W4,-Wall> -Wextra -Wno-psabi)
if(OCTAVO_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  # Tracking the scope of each vector would keep them all in memory, and take minutes to compile.
  add_compile_options(${sanitizers} -fno-sanitize-address-use-after-scope -O1 -g1)
  add_link_options(${sanitizers})
endif()

if(OCTAVO_EMULATE_VNNI)
  add_compile_definitions(OCTAVO_EMULATE_VNNI)
endif()

# Each pip command deletes the top folder's CMakeFiles. Objects in a subfolder survive for the next one.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_subdirectory(csrc)
