uroce_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
add_library(uroce_faults STATIC ${sources})
target_link_libraries(uroce_faults PUBLIC uroce_roce abseil)
