if(UROCE_SANITIZE)
  add_compile_options(-fsanitize=${UROCE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${UROCE_SANITIZE})
endif()

# The build type of `tools/dev test --sanitize`, which is built once and run once. The assertions
# catch an index past a span's end, where the memory beyond is valid.
set(CMAKE_CXX_FLAGS_SANITIZE "-g1 -D_GLIBCXX_ASSERTIONS")
# A movable command would spend 80 ms of each start on relocating UBSan's tables.
set(CMAKE_EXE_LINKER_FLAGS_SANITIZE -no-pie)
if(CMAKE_BUILD_TYPE STREQUAL "Sanitize" AND UROCE_SANITIZE MATCHES "undefined")
  # This check opens a pipe, so it fails falsely in a process that has run out of descriptors.
  add_compile_options(-fno-sanitize=vptr)
endif()

# Sets `variable` to each CTest test NAME, from `folder` down, that has a program NAME_tests.
function(uroce_list_unit_tests variable folder)
  set(found)
  get_directory_property(names DIRECTORY ${folder} TESTS)
  foreach(name ${names})
    if(TARGET ${name}_tests)
      list(APPEND found ${name})
    endif()
  endforeach()
  get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(child ${children})
    uroce_list_unit_tests(below ${child})
    list(APPEND found ${below})
  endforeach()
  set(${variable} ${found} PARENT_SCOPE)
endfunction()

# Adds the target `sanitized`, and writes a pattern for its CTest tests to sanitized_tests.txt.
# The integration tests take the programs that it leaves out from the plain build.
function(uroce_add_sanitized_target)
  uroce_list_unit_tests(tests ${PROJECT_SOURCE_DIR}/tests)
  if(UROCE_SANITIZE STREQUAL "thread")
    list(FILTER tests INCLUDE REGEX thread)
    set(programs verbs_tests rdma_cm_tests)
  else()
    set(programs uroce-engine uroce)
    # Optimising instrumented code takes longer than it saves, except where every packet passes.
    target_compile_options(uroce_roce PRIVATE -Og)
    target_compile_options(uroce_faults PRIVATE -Og)
    target_compile_options(uroce_sim PRIVATE -Og)
    # These are mostly the templates of libraries, where a check of each pointer is slow to compile.
    list(TRANSFORM tests APPEND _tests OUTPUT_VARIABLE test_programs)
    set(call_checks $<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
    foreach(target uroce uroce_analysis uroce_conform uroce_explore uroce_simulate ${test_programs})
      target_compile_options(${target} PRIVATE -fno-sanitize=null,alignment,pointer-overflow
                             ${call_checks})
    endforeach()
  endif()
  foreach(test ${tests})
    target_compile_options(${test}_tests PRIVATE -O0)
    list(APPEND programs ${test}_tests)
  endforeach()
  add_custom_target(sanitized)
  add_dependencies(sanitized uroce-provider uroce-cm ${programs})
  list(JOIN tests | names)
  file(WRITE ${PROJECT_BINARY_DIR}/sanitized_tests.txt "^(${names})$")
endfunction()
