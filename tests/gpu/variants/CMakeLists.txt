# Builds of the library in which the default recipe's kernels differ from the real ones: the negative controls
# of the ordering tests. The faults are planted in a copy of launch.cuh, so the library needs no test hook.
set(launch_header ${PROJECT_SOURCE_DIR}/src/cuda/launch.cuh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${launch_header})
file(READ ${launch_header} launch_source)

function(pdlq_add_variant name)
  pdlq_add_cuda_unit(${name}_kernels 0)
  pdlq_add_library(${name} ${PDLQ_CUDA_OBJECTS} $<TARGET_OBJECTS:${name}_kernels>)
  cmake_path(GET CMAKE_CURRENT_BINARY_DIR PARENT_PATH beside_the_tests)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${beside_the_tests})
endfunction()

function(pdlq_add_faulty_variant name line replacement)
  string(REPLACE "${line}" "${replacement}" faulty_source "${launch_source}")
  if(faulty_source STREQUAL launch_source)
    message(FATAL_ERROR "${launch_header} no longer has the line: ${line}")
  endif()
  file(CONFIGURE OUTPUT ${name}/cuda/launch.cuh CONTENT "${faulty_source}" @ONLY)
  pdlq_add_variant(${name})
  target_include_directories(${name}_kernels BEFORE PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name})
endfunction()

set(sync "if ((roles & PDLQ_ROLE_SYNC) != 0) wait_for_previous_kernel();")
set(trigger "if ((roles & PDLQ_ROLE_TRIGGER) != 0) let_next_kernel_start();")
# About 100 us, in all but the smallest launches.
set(pause "for (const long long start = clock64(); gridDim.x > 8 && clock64() - start < 200000;) {}")

pdlq_add_faulty_variant(pdlquant_no_sync "${sync}" "")
pdlq_add_faulty_variant(pdlquant_late_sync "${sync}" "${trigger} ${sync}")
pdlq_add_faulty_variant(pdlquant_slow "${trigger}" "${trigger} ${pause}")

pdlq_add_variant(pdlquant_ptx80)
set_target_properties(pdlquant_ptx80_kernels PROPERTIES CUDA_ARCHITECTURES 80-virtual)
