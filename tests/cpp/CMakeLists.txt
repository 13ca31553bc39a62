add_executable(pdlq_wrapper_tests wrapper_test.cpp)
target_link_libraries(pdlq_wrapper_tests PRIVATE pdlquant::pdlquant pdlq_warnings GTest::gtest_main GTest::gmock)
gtest_discover_tests(pdlq_wrapper_tests DISCOVERY_MODE PRE_TEST)

add_executable(pdlq_quickstart_cpp ${PROJECT_SOURCE_DIR}/examples/quickstart.cpp)
target_link_libraries(pdlq_quickstart_cpp PRIVATE pdlquant::pdlquant pdlq_warnings)
add_test(NAME Example.CppQuickstartRoundTrips COMMAND pdlq_quickstart_cpp)
set_tests_properties(Example.CppQuickstartRoundTrips PROPERTIES
                     PASS_REGULAR_EXPRESSION "4096 codes, 128 scales, largest error 0\\.03"
                     FAIL_REGULAR_EXPRESSION "Sanitizer|runtime error")
