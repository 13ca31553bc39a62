# Makes `target` an object library of CUDA sources.
function(pdlq_add_cuda_objects target)
  add_library(${target} OBJECT ${ARGN})
  target_link_libraries(${target} PRIVATE pdlq_settings CUDA::cudart_static)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
endfunction()

pdlq_add_cuda_objects(pdlq_cuda
  host/backend.cu host/device.cpp host/memory.cpp host/runtime.cpp
  variants/patches.cu variants/rows.cu variants/strips.cu variants/general.cu variants/common.cu variants/decode.cu)
target_link_libraries(pdlq_cuda PRIVATE pdlq_fmt)

# Apart, so that the tests can link libraries with a fault planted in it.
pdlq_add_cuda_objects(pdlq_cuda_default variants/default.cu)
