add_executable(pdlq_api_tests
  describe_test.cpp heap.cpp limits_test.cpp logging_test.cpp overlaps_test.cpp plans_test.cpp process_test.cpp
  properties_test.cpp refusals_test.cpp segments_test.cpp shapes_test.cpp values_test.cpp whole_scales_test.cpp
  aliases_test.cpp isa_test.cpp traits_test.cpp)
target_link_libraries(pdlq_api_tests PRIVATE pdlq_test_support)
if(PDLQ_SANITIZE MATCHES "thread")
  target_compile_definitions(pdlq_api_tests PRIVATE PDLQ_TEST_TSAN)
endif()

gtest_discover_tests(pdlq_api_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_FILTER "-*/cuda_*")
gtest_discover_tests(pdlq_api_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_FILTER "*/cuda_*"
                     PROPERTIES LABELS gpu)
