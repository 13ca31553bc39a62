add_executable(pdlq_unit_tests
  factors_test.cpp head_start_test.cpp numerics_test.cpp overlap_test.cpp planner_test.cpp primitives_test.cpp
  sides_test.cpp table_test.cpp threads_test.cpp twins_test.cpp)
target_link_libraries(pdlq_unit_tests PRIVATE pdlq_internals GTest::gtest_main GTest::gmock)
gtest_discover_tests(pdlq_unit_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
