# These programs use nothing but stock libibverbs and librdmacm. The integration tests run them.
add_executable(crash_tests ../verbs/fixture.cc support.cc descriptor_test.cc engine_test.cc
               peer_test.cc process_test.cc signal_test.cc stall_test.cc)
target_link_libraries(crash_tests PRIVATE rdma_cm_support verbs_support GTest::gtest_main)
target_compile_options(crash_tests PRIVATE -O0)

add_executable(crash_worker worker.cc)
target_link_libraries(crash_worker PRIVATE rdma_cm_support verbs_support)
target_compile_options(crash_worker PRIVATE -O0)
