find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

pkg_check_modules(isal REQUIRED IMPORTED_TARGET libisal)
pkg_check_modules(pcap REQUIRED IMPORTED_TARGET libpcap)

# Not for code that applications load, which has roce/text.h instead.
find_package(absl REQUIRED)
add_library(abseil INTERFACE)
target_link_libraries(abseil INTERFACE absl::flat_hash_map absl::flat_hash_set absl::statusor
                      absl::str_format absl::strings absl::time)

pkg_check_modules(libdpdk REQUIRED libdpdk)
add_library(dpdk INTERFACE)
target_include_directories(dpdk SYSTEM INTERFACE ${libdpdk_INCLUDE_DIRS})
target_compile_options(dpdk INTERFACE ${libdpdk_CFLAGS_OTHER})
target_link_libraries(dpdk INTERFACE ${libdpdk_LDFLAGS})
