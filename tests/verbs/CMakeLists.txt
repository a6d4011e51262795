# These programs use nothing but libibverbs, so they run on any RoCE device.
pkg_check_modules(ibverbs REQUIRED IMPORTED_TARGET libibverbs)

uroce_sources(support_sources support)
add_library(verbs_support STATIC ${support_sources})
target_link_libraries(verbs_support PUBLIC PkgConfig::ibverbs Threads::Threads)

# It needs a device, so the integration tests run it and ctest does not.
file(GLOB test_sources CONFIGURE_DEPENDS *.cc)
add_executable(verbs_tests ${test_sources})
target_link_libraries(verbs_tests PRIVATE verbs_support GTest::gtest_main ${CMAKE_DL_LIBS})
target_compile_options(verbs_tests PRIVATE -O0)
target_link_options(verbs_tests PRIVATE LINKER:--export-dynamic-symbol=sched_yield)

target_compile_definitions(verbs_tests PRIVATE ${atomic_write})
check_cxx_symbol_exists(ibv_wr_flush infiniband/verbs.h UROCE_VERBS_HAVE_FLUSH)
if(UROCE_VERBS_HAVE_FLUSH)
  target_compile_definitions(verbs_tests PRIVATE UROCE_VERBS_HAVE_FLUSH)
endif()
