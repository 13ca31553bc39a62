cmake_minimum_required(VERSION 3.25)

file(STRINGS VERSION pdlq_version LIMIT_COUNT 1)
project(pdlquant VERSION ${pdlq_version} LANGUAGES C CXX)

set(PDLQ_CUDA AUTO CACHE STRING "Build the CUDA backend: AUTO (where nvcc is found), ON or OFF")
set(PDLQ_CUDA_ARCHITECTURES 90 CACHE STRING "GPU architectures, as CMake's CUDA_ARCHITECTURES takes them")

include(CheckLanguage)
if(PDLQ_CUDA)
  check_language(CUDA)
endif()
if(PDLQ_CUDA AND CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_ARCHITECTURES ${PDLQ_CUDA_ARCHITECTURES})
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  set(PDLQ_WITH_CUDA ON)
endif()

add_library(pdlq_fmt INTERFACE)
target_compile_definitions(pdlq_fmt INTERFACE FMT_HEADER_ONLY)
add_library(pdlq_spdlog INTERFACE)
target_compile_definitions(pdlq_spdlog INTERFACE SPDLOG_FMT_EXTERNAL)
target_link_libraries(pdlq_spdlog INTERFACE pdlq_fmt)

add_subdirectory(src)
