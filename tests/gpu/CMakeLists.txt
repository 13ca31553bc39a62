if(NOT PDLQ_WITH_CUDA)
  add_test(NAME pdlq_gpu_tests COMMAND ${CMAKE_COMMAND} -E echo "Skipped: this build has no CUDA backend")
  set_tests_properties(pdlq_gpu_tests PROPERTIES SKIP_REGULAR_EXPRESSION Skipped LABELS gpu)
  return()
endif()

add_executable(pdlq_gpu_tests
  neighbours.cu ceiling_test.cpp contexts_test.cpp conveyor_test.cpp counts_test.cpp early_casts_test.cpp
  meeting_test.cpp offsets_test.cpp ordering_test.cpp parity_test.cpp patches_test.cpp rounding_test.cpp
  sanitize_test.cpp scouts_test.cpp shards_test.cpp soak_test.cpp streams_test.cpp trainers_test.cpp
  variants_test.cpp)
target_link_libraries(pdlq_gpu_tests PRIVATE pdlq_test_support)

# The ordering tests load these from the executable's folder.
add_subdirectory(variants)
add_dependencies(pdlq_gpu_tests pdlquant_no_sync pdlquant_late_sync pdlquant_slow pdlquant_ptx80)

# One test takes all of the device's memory, so nothing may run beside it.
gtest_discover_tests(pdlq_gpu_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_FILTER "-*OnAFullDevice*"
                     PROPERTIES LABELS gpu RESOURCE_LOCK gpu TIMEOUT 300)
gtest_discover_tests(pdlq_gpu_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_FILTER "*OnAFullDevice*"
                     PROPERTIES LABELS gpu RUN_SERIAL ON TIMEOUT 300)
