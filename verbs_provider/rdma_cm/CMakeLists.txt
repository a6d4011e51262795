# The shim loads this library when a program opens /dev/infiniband/rdma_cm.
uroce_sources(sources ${CMAKE_CURRENT_SOURCE_DIR} ../calls)
add_library(uroce-cm MODULE ${sources} ../process/signals.cc ../runtime/log.cc)
target_link_libraries(uroce-cm PRIVATE uroce_ipc uroce_json_line ${CMAKE_DL_LIBS})
target_link_options(uroce-cm PRIVATE -static-libstdc++ -Wl,-z,defs -Wl,-z,nodelete -Wl,--exclude-libs,ALL
                    -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(uroce-cm PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${UROCE_LIB_DIR})
