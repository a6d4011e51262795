# The shim loads into every child of `uroce run`, so it needs nothing but libc, even in a
# sanitized build.
uroce_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
add_library(uroce-shim MODULE ${sources})
target_compile_options(uroce-shim PRIVATE -fno-rtti -fno-sanitize=all)
# Ubuntu's compilers turn this on, which puts inline wrappers around the calls that it stands in for.
target_compile_options(uroce-shim PRIVATE -U_FORTIFY_SOURCE)
# Its dlopen() has to end in a jump, which takes the optimiser.
target_compile_options(uroce-shim PRIVATE -O2 -foptimize-sibling-calls)
target_link_options(uroce-shim PRIVATE -fno-sanitize=all -Wl,-z,now -Wl,--no-undefined
                    -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/versions.map)
# Its calls of its own functions stay inside. Clang's ThreadSanitizer would send them back to it.
target_link_options(uroce-shim PRIVATE -Wl,-Bsymbolic-functions)
target_link_libraries(uroce-shim PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(uroce-shim PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${UROCE_LIB_DIR})
