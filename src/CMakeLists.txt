add_library(pdlq_warnings INTERFACE)
target_compile_options(pdlq_warnings INTERFACE
  "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall>")

# How everything that includes src/ is compiled. Exact bytes need each float operator to be one IEEE step,
# whatever flags a parent project has set.
add_library(pdlq_settings INTERFACE)
target_include_directories(pdlq_settings INTERFACE . ${PROJECT_SOURCE_DIR}/include)
target_compile_features(pdlq_settings INTERFACE cxx_std_20)
target_compile_options(pdlq_settings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-fast-math;-ffp-contract=off;-fno-trapping-math;-fno-math-errno>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-fmad=false;-ftz=false;-prec-div=true;-prec-sqrt=true;--expt-relaxed-constexpr>")
target_link_libraries(pdlq_settings INTERFACE pdlq_warnings)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Threads REQUIRED)

# All that needs no CUDA, for the library and the unit tests.
add_library(pdlq_internals OBJECT
  check/fields.cpp check/log.cpp check/formats.cpp check/regions.cpp check/twins.cpp check/sizes.cpp
  check/aliases.cpp check/overlaps.cpp check/text.cpp check/traits.cpp check/validate.cpp
  schedule/choice.cpp schedule/grids.cpp schedule/head_start.cpp schedule/planner.cpp schedule/roles.cpp
  schedule/sides.cpp schedule/table.cpp schedule/teams.cpp
  cpu/backend.cpp cpu/dequantize.cpp cpu/loops.cpp cpu/outputs.cpp cpu/portable.cpp cpu/quantize.cpp
  cpu/slots.cpp cpu/source.cpp cpu/threads.cpp cpu/isa/avx2.cpp cpu/isa/avx512.cpp cpu/isa/baseline.cpp
  cpu/x86/decode.cpp cpu/x86/encode.cpp cpu/x86/errors.cpp cpu/x86/gates.cpp cpu/x86/maxima.cpp
  cpu/x86/noise.cpp cpu/x86/normalize.cpp cpu/x86/squares.cpp cpu/x86/transpose.cpp)
target_link_libraries(pdlq_internals PUBLIC pdlq_settings pdlq_fmt Threads::Threads PRIVATE pdlq_spdlog)
target_compile_options(pdlq_internals PRIVATE -fvisibility=hidden
  # GCC otherwise leaves the rules of INT4's scales, which have many branches, unvectorized.
  $<$<CXX_COMPILER_ID:GNU>:--param=max-tree-if-conversion-phi-args=64>)

add_library(pdlq_abi OBJECT abi/barrier.cpp abi/context.cpp abi/exports.cpp abi/plan.cpp)
target_compile_definitions(pdlq_abi PRIVATE PDLQ_BUILD_VERSION="${PROJECT_VERSION}"
  PDLQ_BUILD_MAJOR=${PROJECT_VERSION_MAJOR} PDLQ_BUILD_MINOR=${PROJECT_VERSION_MINOR}
  PDLQ_BUILD_PATCH=${PROJECT_VERSION_PATCH})
target_link_libraries(pdlq_abi PRIVATE pdlq_settings pdlq_fmt)

# Makes `target` a complete pdlquant, given the objects of a CUDA backend.
function(pdlq_add_library target)
  set(version_script ${PROJECT_SOURCE_DIR}/src/abi/exports.map)
  add_library(${target} SHARED ${ARGN})
  target_link_libraries(${target} PRIVATE pdlq_abi pdlq_internals $<$<BOOL:${PDLQ_WITH_CUDA}>:CUDA::cudart_static>)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_options(${target} PRIVATE LINKER:--version-script=${version_script})
  if(NOT PDLQ_SANITIZE)
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${version_script} LINKER_LANGUAGE CXX)
endfunction()

if(PDLQ_WITH_CUDA)
  add_subdirectory(cuda)
  pdlq_add_library(pdlquant ${PDLQ_CUDA_OBJECTS} $<TARGET_OBJECTS:pdlq_cuda_default>)
else()
  pdlq_add_library(pdlquant cuda/host/absent.cpp)
endif()
add_library(pdlquant::pdlquant ALIAS pdlquant)
set_target_properties(pdlquant PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
