# The parts of the provider that need no engine.
add_executable(runtime_tests event_queue_test.cc hash_test.cc wake_policy_test.cc
                             ${PROJECT_SOURCE_DIR}/verbs_provider/runtime/event_queue.cc
                             ${PROJECT_SOURCE_DIR}/verbs_provider/runtime/wake_policy.cc
                             ${PROJECT_SOURCE_DIR}/verbs_provider/strict/hash.cc)
target_link_libraries(runtime_tests PRIVATE uroce_ipc GTest::gtest_main)
target_compile_options(runtime_tests PRIVATE -O0)
add_test(NAME runtime COMMAND runtime_tests)
