# Where UROCE_ASSERT (roce/invariant.h) is checked: everywhere in a sanitizer, fuzz or Debug build,
# and otherwise only in the test programs that ask for it.
if(UROCE_SANITIZE OR CMAKE_BUILD_TYPE STREQUAL "Debug")
  set(UROCE_ALL_CHECKED ON)
  add_compile_definitions(UROCE_CHECKED)
endif()

# Checks the invariants in a test program's own sources and in the given folders of the product.
# Each folder is compiled a second time, once for all programs. A linker takes nothing from an
# archive that an object has already defined, so that copy replaces the unchecked one. An inline
# function may then exist in both forms; they differ in nothing but the checks, as with NDEBUG.
function(uroce_check_invariants program)
  if(UROCE_ALL_CHECKED)
    return()
  endif()
  target_compile_definitions(${program} PRIVATE UROCE_CHECKED)
  foreach(folder ${ARGN})
    string(MAKE_C_IDENTIFIER checked_${folder} copy)
    if(NOT TARGET ${copy})
      uroce_sources(sources ${PROJECT_SOURCE_DIR}/${folder})
      add_library(${copy} OBJECT ${sources})
      target_compile_definitions(${copy} PRIVATE UROCE_CHECKED)
      target_compile_options(${copy} PRIVATE -Og)
      target_link_libraries(${copy} PRIVATE PkgConfig::isal)
    endif()
    target_link_libraries(${program} PRIVATE ${copy})
  endforeach()
endfunction()
