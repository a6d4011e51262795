uroce_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
add_library(uroce_roce STATIC ${sources})
target_link_libraries(uroce_roce PUBLIC Threads::Threads PRIVATE PkgConfig::isal)

# A packet passes through dozens of small functions in these folders. As one unit they can all be
# inlined into the few that are marked `flatten`, down to those marked `noinline`.
uroce_sources(packet_path memory queues transport)
set_source_files_properties(${packet_path} PROPERTIES UNITY_GROUP packet_path)
