add_subdirectory(json)
add_subdirectory(shim)
add_subdirectory(rdma_cm)
add_subdirectory(free_watch)

# The plugin brings its own libstdc++ and exports nothing, so that it never meets an application's.
uroce_sources(sources calls memory process runtime strict verbs)
add_library(uroce-provider MODULE driver.cc ${sources})
target_compile_definitions(uroce-provider PRIVATE UROCE_VERSION="${PROJECT_VERSION}")
target_link_libraries(uroce-provider PRIVATE uroce_ipc uroce_json_line ${CMAKE_DL_LIBS})
# A post passes through small functions of all three, which as one unit can be inlined.
uroce_sources(post_path process runtime verbs)
set_source_files_properties(${post_path} PROPERTIES UNITY_GROUP post_path)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/verbs/exports.map)
target_link_options(uroce-provider PRIVATE -static-libstdc++ -Wl,--version-script=${exports}
                    -Wl,-z,defs -Wl,-z,now -Wl,-z,nodelete)
set_target_properties(uroce-provider PROPERTIES OUTPUT_NAME uroce LINK_DEPENDS ${exports}
                      LIBRARY_OUTPUT_DIRECTORY ${UROCE_LIB_DIR})

# --strict finds source lines with the libbacktrace that comes with GCC. Without it, stacks show
# only exported names and offsets.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-libgcc-file-name OUTPUT_VARIABLE libgcc)
get_filename_component(gcc_folder "${libgcc}" DIRECTORY)
find_library(backtrace_library libbacktrace.a HINTS ${gcc_folder} NO_CMAKE_FIND_ROOT_PATH)
find_file(backtrace_header backtrace.h HINTS ${gcc_folder}/include NO_CMAKE_FIND_ROOT_PATH)
if(backtrace_library AND backtrace_header)
  target_link_libraries(uroce-provider PRIVATE ${backtrace_library})
  set_property(SOURCE strict/stack.cc PROPERTY COMPILE_DEFINITIONS
               UROCE_BACKTRACE_HEADER="${backtrace_header}")
endif()

# libibverbs looks for a file named after its private ABI number. The plugin finds out the rest
# when it is loaded, so one binary serves them all.
file(MAKE_DIRECTORY ${UROCE_LIB_DIR})
foreach(abi RANGE 25 99)
  file(CREATE_LINK liburoce.so ${UROCE_LIB_DIR}/liburoce-rdmav${abi}.so SYMBOLIC)
endforeach()
