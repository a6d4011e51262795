pkg_check_modules(dw REQUIRED IMPORTED_TARGET libdw libelf)

uroce_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
add_library(uroce_explore STATIC ${sources})
target_link_libraries(uroce_explore PUBLIC uroce_analysis uroce_faults uroce_ipc
                      PRIVATE PkgConfig::dw nlohmann_json::nlohmann_json)
# The time goes into the runs, and this compiles several times as fast.
target_compile_options(uroce_explore PRIVATE -O0)
