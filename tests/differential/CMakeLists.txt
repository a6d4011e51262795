# Programs that print what random calls return, for dev/interop/differential.py to compare between
# two devices. They use only stock libraries.
pkg_check_modules(ibverbs REQUIRED IMPORTED_TARGET libibverbs)

uroce_sources(verbs_sources verbs)
add_executable(verbs_sequences ${verbs_sources})
target_link_libraries(verbs_sequences PRIVATE PkgConfig::ibverbs)
target_compile_definitions(verbs_sequences PRIVATE ${atomic_write})
target_compile_options(verbs_sequences PRIVATE -O1)

add_executable(cm_sequences cm_bench.cc cm_sequences.cc cm_words.cc)
target_link_libraries(cm_sequences PRIVATE rdma_cm_support)
target_compile_options(cm_sequences PRIVATE -O1)
