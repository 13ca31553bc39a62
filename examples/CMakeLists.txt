function(pdlq_add_example name source)
  add_executable(pdlq_${name} ${source})
  target_link_libraries(pdlq_${name} PRIVATE pdlquant::pdlquant pdlq_warnings ${ARGN})
  add_test(NAME example.${name} COMMAND pdlq_${name})
endfunction()

pdlq_add_example(quickstart quickstart.c)
# An expression to pass makes CTest ignore the exit status, and with it a sanitizer's report.
set_tests_properties(example.quickstart PROPERTIES PASS_REGULAR_EXPRESSION "765 is code 0x7E .* or 765"
                     FAIL_REGULAR_EXPRESSION "Sanitizer|runtime error")

pdlq_add_example(demo demo.c m)
set_tests_properties(example.demo PROPERTIES LABELS no_sanitizer)

if(PDLQ_WITH_CUDA)
  target_compile_definitions(pdlq_demo PRIVATE PDLQ_DEMO_CUDA)
  target_link_libraries(pdlq_demo PRIVATE CUDA::cudart_static)
endif()

# cuBLASLt takes per-row and block scales on Hopper from CUDA 12.9 on.
if(TARGET CUDA::cublasLt AND CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.9)
  pdlq_add_example(cublaslt_gemm cublaslt_gemm.cpp CUDA::cublasLt CUDA::cudart_static)
  set_tests_properties(example.cublaslt_gemm PROPERTIES SKIP_RETURN_CODE 77 LABELS gpu)
endif()
