# The installed tree names no absolute path, so it can be moved. Its folders are fixed, because
# `uroce` looks for its parts in ../lib/uroce.
install(TARGETS uroce uroce-conform-agent DESTINATION bin)
install(TARGETS uroce-engine uroce-provider uroce-cm uroce-shim uroce-free-watch
        DESTINATION lib/uroce)
install(DIRECTORY ${UROCE_LIB_DIR}/ DESTINATION lib/uroce FILES_MATCHING
        PATTERN "liburoce-rdmav*.so" PATTERN "*.conform" PATTERN "*.toml")
install(DIRECTORY python DESTINATION share/uroce FILES_MATCHING
        PATTERN "*.py" PATTERN "*.toml" PATTERN __pycache__ EXCLUDE)
install(FILES README.md CHANGELOG.md CONTRIBUTING.md DESTINATION share/doc/uroce)
install(DIRECTORY docs examples pcaps DESTINATION share/doc/uroce)

# Unused parts of the static libstdc++ would ask for glibc 2.36, which Ubuntu 22.04 lacks.
# GNU ld drops that need along with the code, which mold does not.
foreach(target uroce-provider uroce-cm)
  target_link_options(${target} PRIVATE -fuse-ld=bfd -Wl,--gc-sections)
endforeach()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(uroce-config-version.cmake COMPATIBILITY SameMinorVersion
                                 ARCH_INDEPENDENT)
install(FILES cmake/uroce-config.cmake ${PROJECT_BINARY_DIR}/uroce-config-version.cmake
        DESTINATION share/cmake/uroce)

install(CODE "set(uroce [[$<TARGET_FILE:uroce>]])
              set(generator [[${PROJECT_SOURCE_DIR}/packaging/manual.py]])")
install(CODE [[
  find_program(python python3)
  if(python)
    execute_process(COMMAND "${python}" "${generator}" "${uroce}"
                            "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}"
                    OUTPUT_VARIABLE written COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX MATCHALL "[^\n]+" written "${written}")
    foreach(file ${written})
      message(STATUS "Installing: $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/${file}")
      list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${CMAKE_INSTALL_PREFIX}/${file}")
    endforeach()
  else()
    message(STATUS "Skipping the man page and the shell completions, which need python3")
  endif()
]])
