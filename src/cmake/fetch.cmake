# Brings a missing dependency into the build folder, without root.
include_guard()

set(PDLQ_FETCH AUTO CACHE STRING
    "Where missing dependencies come from: AUTO (apt where it works, else UPSTREAM), UPSTREAM or OFF")

# Unpacks Debian packages under `root`, which then exists only if all of them arrived.
function(pdlq_unpack_debian_packages root)
  find_program(PDLQ_APT_GET apt-get)
  find_program(PDLQ_DPKG dpkg)
  if(EXISTS ${root} OR NOT PDLQ_FETCH STREQUAL "AUTO" OR NOT PDLQ_APT_GET OR NOT PDLQ_DPKG)
    return()
  endif()
  message(STATUS "pdlquant: fetching the packages ${ARGN}")
  set(work ${root}-download)
  file(REMOVE_RECURSE ${work})
  file(MAKE_DIRECTORY ${work}/lists/partial ${work}/cache)
  set(quietly WORKING_DIRECTORY ${work} RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE complaint)
  execute_process(COMMAND ${PDLQ_APT_GET} download ${ARGN} ${quietly})
  if(failed)
    # The system's package lists are missing or stale, and only root can renew them.
    set(apt ${PDLQ_APT_GET} -o Dir::State::Lists=${work}/lists -o Dir::Cache=${work}/cache)
    execute_process(COMMAND ${apt} update ${quietly})
    execute_process(COMMAND ${apt} download ${ARGN} ${quietly})
  endif()
  if(failed)
    message(STATUS "pdlquant: apt-get failed: ${complaint}")
  else()
    file(GLOB archives ${work}/*.deb)
    foreach(archive IN LISTS archives)
      execute_process(COMMAND ${PDLQ_DPKG} -x ${archive} ${work}/root COMMAND_ERROR_IS_FATAL ANY)
    endforeach()
    file(RENAME ${work}/root ${root})
  endif()
  file(REMOVE_RECURSE ${work})
endfunction()

# Sets `result` to the unpacked sources of a GitHub release.
function(pdlq_unpack_release repository tag sha256 result)
  cmake_path(GET repository FILENAME name)
  if(PDLQ_FETCH STREQUAL "OFF")
    message(FATAL_ERROR "${name} was not found and PDLQ_FETCH is OFF. Install it, or add it to CMAKE_PREFIX_PATH.")
  endif()
  message(STATUS "pdlquant: using ${name} ${tag} from upstream; an installed copy would avoid the download")
  include(FetchContent)
  # A SOURCE_SUBDIR that does not exist keeps the project's own CMakeLists.txt out of the build.
  FetchContent_Declare(
    pdlq_${name}
    URL https://github.com/${repository}/archive/refs/tags/${tag}.tar.gz
    URL_HASH SHA256=${sha256}
    SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(pdlq_${name})
  set(${result} ${pdlq_${name}_SOURCE_DIR} PARENT_SCOPE)
endfunction()
