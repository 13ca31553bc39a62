# Another project, which the tests copy out of the checkout together with the examples.
cmake_minimum_required(VERSION 3.25)
project(consumer C CXX)

if(PDLQUANT_SOURCES)
  enable_testing()
  add_subdirectory(${PDLQUANT_SOURCES} pdlquant)
else()
  find_package(pdlquant ${WANTED_VERSION} REQUIRED)
endif()

add_executable(quickstart_c quickstart.c)
target_link_libraries(quickstart_c PRIVATE pdlquant::pdlquant)

add_executable(quickstart_cpp quickstart.cpp)
target_link_libraries(quickstart_cpp PRIVATE pdlquant::pdlquant)
target_compile_features(quickstart_cpp PRIVATE cxx_std_20)
