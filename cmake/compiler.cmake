if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# Line tables make stack traces readable at a small cost in build time.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -g1")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wnon-virtual-dtor
                    -Woverloaded-virtual -Wimplicit-fallthrough -Wformat=2)
# Designated initialisers leave members at their defaults on purpose.
add_compile_options(-Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 warns falsely inside std::string (GCC bug 105329).
  add_compile_options(-Wno-restrict)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND UROCE_UNITY)
  # GCC takes the sources that a unit includes for headers.
  add_compile_options(-Wno-subobject-linkage)
endif()
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  # A fused multiply-add rounds otherwise, and a seed must give the same run everywhere.
  add_compile_options(-ffp-contract=off)
endif()
if(UROCE_WERROR)
  add_compile_options(-Werror)
endif()
