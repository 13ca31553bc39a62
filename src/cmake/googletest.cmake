# GTest::gtest_main and GTest::gmock.
include(${CMAKE_CURRENT_LIST_DIR}/fetch.cmake)

# Debian's libgtest-dev defines the package without gmock, and cannot be undone once found.
find_path(PDLQ_GMOCK_INCLUDE_DIR gmock/gmock.h)
if(PDLQ_GMOCK_INCLUDE_DIR)
  find_package(GTest CONFIG QUIET GLOBAL)
endif()

if(NOT GTest_FOUND)
  block()
    set(debian ${PROJECT_BINARY_DIR}/_deps/debian-googletest)
    pdlq_unpack_debian_packages(${debian} googletest)
    if(EXISTS ${debian})
      set(sources ${debian}/usr/src/googletest)
    else()
      pdlq_unpack_release(google/googletest v1.14.0
                          8ad598c73ad796e0d8280b082cebd82a630d73e73cd3c70057938a6501bba5d7 sources)
    endif()
    set(INSTALL_GTEST OFF CACHE BOOL "" FORCE)
    add_subdirectory(${sources} ${PROJECT_BINARY_DIR}/_deps/googletest-build EXCLUDE_FROM_ALL SYSTEM)
  endblock()
endif()
include(GoogleTest)
