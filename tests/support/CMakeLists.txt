find_package(Threads REQUIRED)

add_library(pdlq_test_support STATIC
  backend.cpp cases.cpp fixtures.cpp group.cpp job.cpp model.cpp random_cases.cpp recipes.cpp)
target_include_directories(pdlq_test_support PUBLIC ..)
target_compile_features(pdlq_test_support PUBLIC cxx_std_20)
# Higher levels add far more compiling than they save running, most of all in instrumented tests.
target_compile_options(pdlq_test_support PRIVATE -O1)
if(PDLQ_SANITIZE)
  target_compile_options(pdlq_test_support INTERFACE -O0)
else()
  target_compile_options(pdlq_test_support INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
endif()
target_link_libraries(pdlq_test_support PUBLIC
  pdlquant::pdlquant pdlq_warnings GTest::gtest_main Threads::Threads ${CMAKE_DL_LIBS})
if(PDLQ_WITH_CUDA)
  # A CUDA runtime of the tests' own, apart from the library's, as in any engine that embeds it.
  target_link_libraries(pdlq_test_support PUBLIC CUDA::cudart_static)
  target_compile_definitions(pdlq_test_support PUBLIC PDLQ_TEST_CUDA)
endif()
