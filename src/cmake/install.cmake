# The C package. One build can give both it and a wheel, which takes only the component `wheel`.

if(SKBUILD)
  # A wheel cannot hold the symbolic links of a versioned library.
  install(PROGRAMS $<TARGET_FILE:pdlquant> DESTINATION pdlquant RENAME libpdlquant.so COMPONENT wheel)
endif()

block()
  set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME pdlquant)
  set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/pdlquant)
  set(pkgconfig_dir ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

  install(TARGETS pdlquant EXPORT pdlquant INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(DIRECTORY include/ bindings/cpp/include/ TYPE INCLUDE)
  install(FILES LICENSE NOTICE TYPE DOC)

  # The library has no public dependency, so the exported targets are the whole package.
  install(EXPORT pdlquant NAMESPACE pdlquant:: FILE pdlquantConfig.cmake DESTINATION ${package_dir})
  include(CMakePackageConfigHelpers)
  write_basic_package_version_file(pdlquantConfigVersion.cmake COMPATIBILITY SameMajorVersion)
  install(FILES ${PROJECT_BINARY_DIR}/pdlquantConfigVersion.cmake DESTINATION ${package_dir})

  # Paths relative to the file itself survive `cmake --install --prefix` and moving the prefix.
  file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(${CMAKE_CURRENT_LIST_DIR}/pdlquant.pc.in pdlquant.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/pdlquant.pc DESTINATION ${pkgconfig_dir})
endblock()
