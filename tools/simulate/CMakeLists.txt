uroce_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
add_library(uroce_simulate STATIC ${sources})
target_link_libraries(uroce_simulate PUBLIC uroce_analysis uroce_sim
                      PRIVATE PkgConfig::toml nlohmann_json::nlohmann_json)
# The simulator is elsewhere, and the libraries' templates take long to optimise.
target_compile_options(uroce_simulate PRIVATE -O0)
