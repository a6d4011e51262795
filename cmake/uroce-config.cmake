# find_package(uroce) reads this file. It defines the imported executable uroce::uroce, and
#
#   uroce_add_test(NAME name [OPTIONS option...] [WORKING_DIRECTORY folder] [NO_CAPTURE]
#                  COMMAND target-or-program [argument...])
#
# which is add_test() under `uroce run OPTIONS`. Each test has an engine of its own, so tests that
# run in parallel share no port, fault or counter. Tests with the same --name in OPTIONS share one.
# A test that fails leaves the headers of its last packets in uroce-captures/ of the build folder.

if(CMAKE_VERSION VERSION_LESS 3.18)
  set(uroce_FOUND FALSE)
  set(uroce_NOT_FOUND_MESSAGE "uroce needs CMake 3.18 or later")
  return()
endif()
cmake_policy(VERSION 3.18...3.25)

if(NOT TARGET uroce::uroce)
  get_filename_component(_uroce_binary "${CMAKE_CURRENT_LIST_DIR}/../../../bin/uroce" ABSOLUTE)
  add_executable(uroce::uroce IMPORTED GLOBAL)
  set_target_properties(uroce::uroce PROPERTIES IMPORTED_LOCATION "${_uroce_binary}")
  unset(_uroce_binary)
endif()

function(uroce_add_test)
  cmake_parse_arguments(PARSE_ARGV 0 arg "NO_CAPTURE" "NAME;WORKING_DIRECTORY" "OPTIONS;COMMAND")
  if(DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "uroce_add_test: unexpected arguments: ${arg_UNPARSED_ARGUMENTS}")
  elseif("${arg_NAME}" STREQUAL "" OR "${arg_COMMAND}" STREQUAL "")
    message(FATAL_ERROR "uroce_add_test needs a NAME and a COMMAND")
  endif()
  if(NOT DEFINED arg_WORKING_DIRECTORY)
    set(arg_WORKING_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  endif()

  string(MD5 hash "${CMAKE_CURRENT_BINARY_DIR}/${arg_NAME}")
  set(engine)
  if(NOT "${arg_OPTIONS}" MATCHES "(^|;)--name[=;]")
    set(engine --name ctest-${hash})
  endif()
  set(capture)
  if(NOT arg_NO_CAPTURE AND NOT "${arg_OPTIONS}" MATCHES "(^|;)--(name|config|pcap)")
    string(MAKE_C_IDENTIFIER "${arg_NAME}" name)
    string(SUBSTRING "${name}" 0 100 name)
    string(SUBSTRING "${hash}" 0 6 hash)
    file(MAKE_DIRECTORY "${CMAKE_BINARY_DIR}/uroce-captures")
    set(capture "${CMAKE_BINARY_DIR}/uroce-captures/${name}-${hash}.pcapng")
    list(APPEND engine --pcap "${capture}" --pcap-snaplen 128 --pcap-last 50000 --pcap-on-failure)
  endif()

  # A list would lose the command's empty arguments on its way into add_test().
  set(command "")
  foreach(word IN LISTS arg_COMMAND)
    if(command STREQUAL "" AND TARGET "${word}")
      set(word "$<TARGET_FILE:${word}>")
    endif()
    string(APPEND command " [=====[${word}]=====]")
  endforeach()
  cmake_language(EVAL CODE "
    add_test(NAME \"\${arg_NAME}\" WORKING_DIRECTORY \"\${arg_WORKING_DIRECTORY}\"
             COMMAND uroce::uroce run \${engine} \${arg_OPTIONS} -- ${command})")
  set_property(TEST "${arg_NAME}" APPEND PROPERTY ATTACHED_FILES_ON_FAIL ${capture})
endfunction()
