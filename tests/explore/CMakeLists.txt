# Small programs with a bug in an error path, each with its corrected twin, for `uroce explore` to
# find. They use only stock libibverbs and librdmacm. tests/integration runs them.
function(uroce_planted program)
  add_executable(${program} ${ARGN} ../bugs/frame.cc)
  target_link_libraries(${program} PRIVATE verbs_support rdmacm)
  target_compile_options(${program} PRIVATE -O0)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${UROCE_BIN_DIR})
endfunction()

uroce_planted(planted setup_bugs.cc transfer_bugs.cc connection_bugs.cc)
if(NOT UROCE_SANITIZE)
  uroce_planted(planted-asan memory_bugs.cc)
  target_compile_options(planted-asan PRIVATE -fsanitize=address)
  target_link_options(planted-asan PRIVATE -fsanitize=address)
endif()
