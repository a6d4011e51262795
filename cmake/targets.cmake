# The build tree has the layout of an installed one: `uroce` finds its parts relative to itself.
set(UROCE_BIN_DIR ${PROJECT_BINARY_DIR}/bin)
set(UROCE_LIB_DIR ${PROJECT_BINARY_DIR}/lib/uroce)

include_directories(${PROJECT_SOURCE_DIR})
add_link_options(-Wl,--as-needed)

# Sets `variable` to every source file under the given folders.
function(uroce_sources variable)
  list(TRANSFORM ARGN APPEND "/*.cc" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# Compiles the sources of each folder as one unit, for all targets from `folder` down. Headers are
# then parsed once, which makes a first build several times as fast, and calls between the
# transport's files are inlined. The price: file-local names must be unique within a folder.
function(uroce_unite folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    get_property(sources TARGET ${target} PROPERTY SOURCES)
    foreach(source ${sources})
      get_filename_component(source ${source} ABSOLUTE BASE_DIR ${folder})
      get_source_file_property(group ${source} DIRECTORY ${folder} UNITY_GROUP)
      if(group)
        continue()
      endif()
      get_filename_component(group ${source} DIRECTORY)
      get_filename_component(group ${group} NAME)
      set_source_files_properties(${source} DIRECTORY ${folder} PROPERTIES UNITY_GROUP ${group})
    endforeach()
  endforeach()
  get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(child ${children})
    uroce_unite(${child})
  endforeach()
endfunction()
