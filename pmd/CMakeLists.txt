# What applications and the command share with the engine. It must stay free of DPDK.
uroce_sources(ipc_sources ipc)
file(GLOB_RECURSE shared_sources CONFIGURE_DEPENDS ipc/*.h ipc/*.cc ${PROJECT_SOURCE_DIR}/roce/*.h)
set(digest ${CMAKE_CURRENT_BINARY_DIR}/source_digest.cc)
set(digest_script ${CMAKE_CURRENT_SOURCE_DIR}/ipc/control/source_digest.cmake)
add_custom_command(OUTPUT ${digest} DEPENDS ${shared_sources} ${digest_script} VERBATIM
                   COMMAND ${CMAKE_COMMAND} "-DINPUTS=${shared_sources}" -DOUTPUT=${digest}
                           -P ${digest_script})
add_custom_target(uroce_source_digest DEPENDS ${digest})
add_library(uroce_ipc STATIC ${ipc_sources} ${digest})
add_dependencies(uroce_ipc uroce_source_digest)
target_link_libraries(uroce_ipc PUBLIC uroce_roce PRIVATE ${CMAKE_DL_LIBS})

uroce_sources(sources cm engine net nldev server sysfs)
add_library(uroce_pmd STATIC ${sources})
target_link_libraries(uroce_pmd PUBLIC uroce_ipc uroce_capture_file uroce_faults dpdk)
target_compile_definitions(uroce_pmd PRIVATE UROCE_VERSION="${PROJECT_VERSION}")

uroce_sources(lifetime_sources cluster lifetime)
add_executable(uroce-engine engine_main.cc ${lifetime_sources})
target_link_libraries(uroce-engine PRIVATE uroce_pmd uroce_simulate)
set_target_properties(uroce-engine PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${UROCE_LIB_DIR})
