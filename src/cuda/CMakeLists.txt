# Makes `target` an object library of CUDA sources.
function(pdlq_add_cuda_objects target)
  add_library(${target} OBJECT ${ARGN})
  target_link_libraries(${target} PRIVATE pdlq_settings CUDA::cudart_static)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
endfunction()

pdlq_add_cuda_objects(pdlq_cuda
  backend.cu memory.cpp runtime.cpp
  kernels/amax.cu kernels/decode.cu kernels/norms.cu kernels/rows.cu kernels/segment_strips.cu kernels/strips.cu
  kernels/tickets.cu kernels/tiles.cu kernels/tuned_staged.cu kernels/tuned_strips.cu)
target_link_libraries(pdlq_cuda PRIVATE pdlq_fmt)

# Apart, so that the tests can link libraries with a fault planted in it.
pdlq_add_cuda_objects(pdlq_cuda_fp8_strips kernels/fp8_strips.cu)
