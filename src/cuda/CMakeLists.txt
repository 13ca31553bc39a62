# Makes `target` an object library of CUDA sources.
function(pdlq_add_cuda_objects target)
  add_library(${target} OBJECT ${ARGN})
  target_link_libraries(${target} PRIVATE pdlq_settings CUDA::cudart_static)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
endfunction()

# Likewise, of one unit of variants.
function(pdlq_add_cuda_unit target number)
  pdlq_add_cuda_objects(${target} ${PROJECT_SOURCE_DIR}/src/cuda/variants/unit.cu)
  target_compile_definitions(${target} PRIVATE PDLQ_UNIT=${number})
endfunction()

pdlq_add_cuda_objects(pdlq_cuda host/backend.cu host/device.cpp host/loading.cu host/memory.cpp host/runtime.cpp)
target_link_libraries(pdlq_cuda PRIVATE pdlq_fmt)
set(objects $<TARGET_OBJECTS:pdlq_cuda>)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ../schedule/units.h)
file(READ ../schedule/units.h units)
string(REGEX MATCH "Serves, ([0-9]+)> kUnits" count "${units}")
math(EXPR last_unit "${CMAKE_MATCH_1} - 1")
foreach(number RANGE 1 ${last_unit})
  pdlq_add_cuda_unit(pdlq_cuda_${number} ${number})
  list(APPEND objects $<TARGET_OBJECTS:pdlq_cuda_${number}>)
endforeach()
set(PDLQ_CUDA_OBJECTS "${objects}" CACHE INTERNAL "All but those of the default recipe")

# The default recipe's unit stands apart, so that the tests can link libraries with a fault planted in it.
pdlq_add_cuda_unit(pdlq_cuda_default 0)
