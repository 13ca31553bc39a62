if(NOT PDLQ_WITH_CUDA OR NOT TARGET CUDA::cudart)
  add_test(NAME pdlq_runtime_tests COMMAND ${CMAKE_COMMAND} -E echo "Skipped: needs the CUDA backend and libcudart.so")
  set_tests_properties(pdlq_runtime_tests PROPERTIES SKIP_REGULAR_EXPRESSION Skipped)
  return()
endif()

# The library's own objects. The program's definitions in fake_runtime.cpp come before the shared runtime's,
# which is left only to register the kernels.
add_executable(pdlq_runtime_tests
  device_test.cpp fake_runtime.cpp runtime_test.cpp ../api/heap.cpp ../support/backend.cpp ../support/recipes.cpp
  ${PDLQ_CUDA_OBJECTS} $<TARGET_OBJECTS:pdlq_cuda_default>)
target_include_directories(pdlq_runtime_tests PRIVATE ..)
target_compile_options(pdlq_runtime_tests PRIVATE -O1)
target_link_libraries(pdlq_runtime_tests PRIVATE
  pdlq_abi pdlq_internals CUDA::cudart GTest::gtest_main ${CMAKE_DL_LIBS})
# It stands in for the driver too.
target_link_options(pdlq_runtime_tests PRIVATE LINKER:-soname,libcuda.so.1,--export-dynamic-symbol=cuCtxGetId)
gtest_discover_tests(pdlq_runtime_tests DISCOVERY_MODE PRE_TEST)
