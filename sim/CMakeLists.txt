uroce_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
add_library(uroce_sim STATIC ${sources})
target_link_libraries(uroce_sim PUBLIC uroce_faults)
