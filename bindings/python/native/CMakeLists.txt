# The Python package's one module of machine code. It links neither the library nor an array library, and it
# lands beside the library, which is where a package that runs from a checkout looks for it.
find_package(Python3 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python3_Development.Module_FOUND)
  set(severity WARNING)
  if(SKBUILD)
    set(severity FATAL_ERROR)
  endif()
  message(${severity} "The Python package needs Python's headers, which Debian has in python3-dev.")
  return()
endif()

add_library(pdlq_python MODULE
  arrays.cpp call.cpp dequantize.cpp forms.cpp keywords.cpp library.cpp module.cpp object.cpp plan.cpp
  quantize.cpp results.cpp slots.cpp splits.cpp)
target_include_directories(pdlq_python PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(pdlq_python PRIVATE Py_LIMITED_API=0x030A0000)
target_link_libraries(pdlq_python PRIVATE pdlq_warnings Python3::Module)
set_target_properties(pdlq_python PROPERTIES
  PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/src
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
add_dependencies(pdlquant pdlq_python)

if(SKBUILD)
  install(TARGETS pdlq_python DESTINATION pdlquant COMPONENT wheel)
endif()
