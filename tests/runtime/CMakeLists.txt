# The parts of the provider's runtime that need no engine.
add_executable(runtime_tests ack_delay_test.cc)
target_link_libraries(runtime_tests PRIVATE GTest::gtest_main)
target_compile_options(runtime_tests PRIVATE -O0)
add_test(NAME runtime COMMAND runtime_tests)
