# pdlq_fmt and pdlq_spdlog: headers only, so that the library needs neither at run time. The two come from
# one place, because each spdlog works with only a few versions of fmt.
include(${CMAKE_CURRENT_LIST_DIR}/fetch.cmake)

block()
  find_path(PDLQ_FMT_INCLUDE_DIR fmt/format.h)
  find_path(PDLQ_SPDLOG_INCLUDE_DIR spdlog/spdlog.h)
  if(PDLQ_FMT_INCLUDE_DIR AND PDLQ_SPDLOG_INCLUDE_DIR)
    set(fmt ${PDLQ_FMT_INCLUDE_DIR})
    set(spdlog ${PDLQ_SPDLOG_INCLUDE_DIR})
  else()
    set(debian ${PROJECT_BINARY_DIR}/_deps/debian-headers)
    pdlq_unpack_debian_packages(${debian} libfmt-dev libspdlog-dev)
    if(EXISTS ${debian})
      set(fmt ${debian}/usr/include)
      set(spdlog ${debian}/usr/include)
    else()
      pdlq_unpack_release(fmtlib/fmt 10.2.1
                          1250e4cc58bf06ee631567523f48848dc4596133e163f02615c97f78bab6c811 fmt)
      pdlq_unpack_release(gabime/spdlog v1.14.1
                          1586508029a7d0670dfcb2d97575dcdc242d3868a259742b69f100801ab4e16b spdlog)
      string(APPEND fmt /include)
      string(APPEND spdlog /include)
    endif()
  endif()

  add_library(pdlq_fmt INTERFACE)
  target_include_directories(pdlq_fmt SYSTEM INTERFACE ${fmt})
  target_compile_definitions(pdlq_fmt INTERFACE FMT_HEADER_ONLY)

  add_library(pdlq_spdlog INTERFACE)
  target_include_directories(pdlq_spdlog SYSTEM INTERFACE ${spdlog})
  target_compile_definitions(pdlq_spdlog INTERFACE SPDLOG_FMT_EXTERNAL)
  target_link_libraries(pdlq_spdlog INTERFACE pdlq_fmt)
endblock()
