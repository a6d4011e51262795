find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

pkg_check_modules(isal REQUIRED IMPORTED_TARGET libisal)
pkg_check_modules(pcap REQUIRED IMPORTED_TARGET libpcap)

# Abseil is linked statically so that the provider's copy never meets an application's.
# Debian builds these archives for executables: of them only the string functions (StrCat,
# Substitute) link into a shared object, so code that applications load uses no others.
set(absl_archives)
foreach(name statusor status cord cordz_info cordz_handle cordz_functions cord_internal
        exponential_biased raw_hash_set hashtablez_sampler hash city low_level_hash
        str_format_internal synchronization graphcycles_internal stacktrace symbolize
        debugging_internal demangle_internal malloc_internal time time_zone civil_time strings
        strings_internal int128 base spinlock_wait throw_delegate raw_logging_internal
        log_severity strerror bad_optional_access bad_variant_access)
  find_library(absl_${name} libabsl_${name}.a REQUIRED)
  list(APPEND absl_archives ${absl_${name}})
endforeach()
add_library(abseil INTERFACE)
target_link_libraries(abseil INTERFACE -Wl,--start-group ${absl_archives} -Wl,--end-group
                      Threads::Threads)

pkg_check_modules(libdpdk REQUIRED libdpdk)
add_library(dpdk INTERFACE)
target_include_directories(dpdk SYSTEM INTERFACE ${libdpdk_INCLUDE_DIRS})
target_compile_options(dpdk INTERFACE ${libdpdk_CFLAGS_OTHER})
target_link_libraries(dpdk INTERFACE ${libdpdk_LDFLAGS})
