# Programs that the integration tests run on other people's libraries. Each is built only where
# its library is installed, as `tools/dev test` sees to.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${UROCE_BIN_DIR}/applications)

add_executable(all_to_all all_to_all.cc)
target_link_libraries(all_to_all PRIVATE ibverbs)

add_executable(socket_echo socket_echo.cc)

foreach(mpi ompi-c mpich)
  pkg_check_modules(${mpi} QUIET IMPORTED_TARGET ${mpi})
  if(${mpi}_FOUND)
    add_executable(mpi_checks_${mpi} mpi_checks.cc)
    target_compile_definitions(mpi_checks_${mpi} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
    target_link_libraries(mpi_checks_${mpi} PRIVATE PkgConfig::${mpi})
  endif()
endforeach()

pkg_check_modules(rpma QUIET IMPORTED_TARGET librpma>=1.0)
if(rpma_FOUND)
  add_executable(rpma_checks rpma_checks.cc)
  target_link_libraries(rpma_checks PRIVATE PkgConfig::rpma ibverbs)
endif()

find_library(gloo_library gloo)
if(gloo_library)
  add_executable(gloo_allreduce gloo_allreduce.cc)
  target_link_libraries(gloo_allreduce PRIVATE ${gloo_library} ibverbs Threads::Threads)
endif()

if(NOT UROCE_SANITIZE)
  add_executable(first_message_asan ${PROJECT_SOURCE_DIR}/examples/first_message.cc)
  target_compile_options(first_message_asan PRIVATE -fsanitize=address)
  target_link_libraries(first_message_asan PRIVATE -fsanitize=address rdmacm ibverbs)
endif()
