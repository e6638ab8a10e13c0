# cmake -S . -B build && cmake --build build && build/example
cmake_minimum_required(VERSION 3.24)
project(example LANGUAGES CUDA)

find_program(REDUCEGEN reducegen REQUIRED)

# Every built-in collective.
add_custom_command(
  OUTPUT reducegen.cuh
  COMMAND "${REDUCEGEN}" header -o reducegen.cuh
  DEPENDS "${REDUCEGEN}"
  VERBATIM)

# The functions and kernels of one file.
add_custom_command(
  OUTPUT rows.cuh
  COMMAND "${REDUCEGEN}" compile "${CMAKE_CURRENT_SOURCE_DIR}/rows.rk" --emit cuda -o rows.cuh
  DEPENDS rows.rk "${REDUCEGEN}"
  VERBATIM)

add_executable(example main.cu reducegen.cuh rows.cuh)
target_include_directories(example PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_compile_features(example PRIVATE cuda_std_17)
