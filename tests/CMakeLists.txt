include(${PROJECT_SOURCE_DIR}/src/cmake/googletest.cmake)

foreach(folder support unit api abi gpu bench fuzz)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

# An interpreter cannot load a library that needs a sanitizer's runtime.
if(PDLQ_SANITIZE)
  return()
endif()

include(${PROJECT_SOURCE_DIR}/src/cmake/python.cmake)

# Runs pytest over a folder of tests/, against the library just built.
function(pdlq_add_pytest folder)
  add_test(NAME pytest.${folder} COMMAND ${PDLQ_PYTHON} -m pytest tests/${folder}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set(environment PDLQ_LIBRARY=$<TARGET_FILE:pdlquant> PDLQ_BUILD_DIR=${PROJECT_BINARY_DIR})
  set_tests_properties(pytest.${folder} PROPERTIES ENVIRONMENT "${environment}" LABELS python)
endfunction()

pdlq_add_pytest(python)
