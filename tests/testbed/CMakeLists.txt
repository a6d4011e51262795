# Two hosts on the simulated fabric, and programs for them. Several tests share these.
uroce_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
add_library(uroce_testbed STATIC ${sources})
target_link_libraries(uroce_testbed PUBLIC uroce_sim)
target_compile_options(uroce_testbed PRIVATE -O1)
