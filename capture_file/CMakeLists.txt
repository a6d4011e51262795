uroce_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
add_library(uroce_capture_file STATIC ${sources})
target_link_libraries(uroce_capture_file PUBLIC uroce_ipc abseil PRIVATE PkgConfig::pcap)
