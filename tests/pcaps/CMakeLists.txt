add_executable(make_pcaps make_pcaps.cc)
target_link_libraries(make_pcaps PRIVATE uroce_testbed uroce_capture_file)

add_custom_target(
  pcaps
  COMMAND make_pcaps pcaps
  COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=tests/integration /usr/bin/python3
          dev/derive_pcaps.py pcaps
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
