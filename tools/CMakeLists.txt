find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

uroce_sources(sources capture report check replay html)
add_library(uroce_analysis STATIC ${sources})
target_link_libraries(uroce_analysis PUBLIC uroce_capture_file
                      PRIVATE ZLIB::ZLIB nlohmann_json::nlohmann_json PkgConfig::toml)

add_subdirectory(conform)
add_subdirectory(explore)
add_subdirectory(simulate)

uroce_sources(sources cluster)
add_library(uroce_cluster STATIC ${sources})
target_link_libraries(uroce_cluster PUBLIC uroce_ipc uroce_simulate)
target_compile_options(uroce_cluster PRIVATE -O0)

uroce_sources(sources command stats)
add_executable(uroce ${sources})
target_link_libraries(uroce PRIVATE uroce_ipc uroce_faults uroce_analysis CLI11::CLI11 nlohmann_json::nlohmann_json
                      PkgConfig::toml uroce_cluster uroce_conform uroce_explore uroce_simulate ${CMAKE_DL_LIBS})
# Nothing here is hot, and the libraries' templates take long to optimise.
target_compile_options(uroce PRIVATE -O0)
target_compile_definitions(uroce PRIVATE UROCE_VERSION="${PROJECT_VERSION}")
set_target_properties(uroce PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${UROCE_BIN_DIR})

# Copies files to a folder in which the command finds them, relative to itself.
function(uroce_built_in folder pattern)
  file(REMOVE_RECURSE ${UROCE_LIB_DIR}/${folder})
  file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${pattern})
  foreach(file ${files})
    get_filename_component(name ${file} NAME)
    configure_file(${file} ${UROCE_LIB_DIR}/${folder}/${name} COPYONLY)
  endforeach()
endfunction()

uroce_built_in(conform tools/conform/cases/*.conform)
uroce_built_in(profiles profiles/*.toml)
uroce_built_in(scenarios sim/scenarios/*.toml)
