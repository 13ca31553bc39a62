add_executable(pdlq_abi_tests size_rule_test.cpp)
target_link_libraries(pdlq_abi_tests PRIVATE pdlquant::pdlquant pdlq_warnings GTest::gtest_main GTest::gmock)
gtest_discover_tests(pdlq_abi_tests DISCOVERY_MODE PRE_TEST)

add_executable(pdlq_old_program old_program.c)
target_link_libraries(pdlq_old_program PRIVATE pdlquant::pdlquant pdlq_warnings)
target_compile_options(pdlq_old_program PRIVATE -pedantic-errors)
set_target_properties(pdlq_old_program PROPERTIES C_STANDARD 99 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF)
add_test(NAME Abi.C99ProgramOfTheFrozenHeaderRuns COMMAND pdlq_old_program)
