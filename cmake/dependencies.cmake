find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

pkg_check_modules(isal REQUIRED IMPORTED_TARGET libisal)
pkg_check_modules(pcap REQUIRED IMPORTED_TARGET libpcap)

# Not for code that applications load, which has roce/text.h instead.
find_package(absl REQUIRED)
add_library(abseil INTERFACE)
target_link_libraries(abseil INTERFACE absl::flat_hash_map absl::flat_hash_set absl::statusor
                      absl::str_format absl::strings absl::time)

pkg_check_modules(toml IMPORTED_TARGET tomlplusplus)
if(NOT toml_FOUND)
  # Ubuntu 22.04 has no package of it. This is version 3.4.0, used as headers only.
  include(FetchContent)
  FetchContent_Declare(tomlplusplus GIT_REPOSITORY https://github.com/marzer/tomlplusplus.git
                       GIT_TAG 30172438cee64926dc41fdd9c11fb3ba5b2ba9de SOURCE_SUBDIR include)
  FetchContent_MakeAvailable(tomlplusplus)
  add_library(PkgConfig::toml INTERFACE IMPORTED)
  target_include_directories(PkgConfig::toml INTERFACE ${tomlplusplus_SOURCE_DIR}/include)
endif()

pkg_check_modules(libdpdk REQUIRED libdpdk)
add_library(dpdk INTERFACE)
target_include_directories(dpdk SYSTEM INTERFACE ${libdpdk_INCLUDE_DIRS})
target_compile_options(dpdk INTERFACE ${libdpdk_CFLAGS_OTHER})
target_link_libraries(dpdk INTERFACE ${libdpdk_LDFLAGS})
