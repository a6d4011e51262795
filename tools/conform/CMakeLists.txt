file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(uroce_conform STATIC ${sources})
target_link_libraries(uroce_conform PUBLIC uroce_analysis uroce_sim
                      PRIVATE PkgConfig::pcap nlohmann_json::nlohmann_json PkgConfig::toml)
# Nothing here is hot.
target_compile_options(uroce_conform PRIVATE -O0)

# The agent uses nothing but libibverbs and librdmacm.
uroce_sources(sources agent)
add_executable(uroce-conform-agent ${sources})
target_link_libraries(uroce-conform-agent PRIVATE rdmacm ibverbs)
set_target_properties(uroce-conform-agent PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${UROCE_BIN_DIR})
