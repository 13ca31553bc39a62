include(${PROJECT_SOURCE_DIR}/src/cmake/googletest.cmake)

foreach(folder support unit api abi released cpp runtime gpu sass bench sweep fuzz)
  add_subdirectory(${folder})
endforeach()

# An interpreter cannot load a library that needs a sanitizer's runtime.
if(PDLQ_SANITIZE)
  return()
endif()

include(${PROJECT_SOURCE_DIR}/src/cmake/python.cmake)

set(reports ${CMAKE_CURRENT_BINARY_DIR}/reports)
set(environment PDLQ_LIBRARY=$<TARGET_FILE:pdlquant> PDLQ_BUILD_DIR=${PROJECT_BINARY_DIR})

# The cost starts each run first, beside the many short tests.
function(pdlq_add_pytest name)
  add_test(NAME pytest.${name} COMMAND ${PDLQ_PYTHON} -m pytest ${ARGN} --junit-xml=${reports}/${name}.xml
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(pytest.${name} PROPERTIES ENVIRONMENT "${environment}" LABELS pytest COST 100)
endfunction()

foreach(folder package abi released sass sweep)
  pdlq_add_pytest(${folder} tests/${folder})
endforeach()

# tests/python is too long for one run, so the files that start alike have their own.
foreach(part conformance convert example torch_dtensor torch_op torch_protocols)
  file(GLOB files CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/python/test_${part}*.py)
  pdlq_add_pytest(${part} ${files})
  list(APPEND elsewhere --ignore-glob=*/test_${part}*.py)
endforeach()
pdlq_add_pytest(python tests/python ${elsewhere})

set(summarize ${CMAKE_CURRENT_SOURCE_DIR}/support/summarize_pytest.py)
file(WRITE ${PROJECT_BINARY_DIR}/CTestCustom.cmake
     "set(CTEST_CUSTOM_POST_TEST [[\"${PDLQ_PYTHON}\" \"${summarize}\" \"${reports}\"]])\n")
