# The examples need nothing of uroce's, and this folder also builds alone:
#   cmake -S examples -B build-examples && cmake --build build-examples
cmake_minimum_required(VERSION 3.20)
project(rdma_examples LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
include_directories(${PROJECT_SOURCE_DIR}/..)
link_libraries(rdmacm ibverbs)

add_executable(first_message first_message.cc)
add_executable(failover failover.cc)

file(GLOB channel_sources CONFIGURE_DEPENDS channels/*.cc)
add_executable(channels ${channel_sources})
set_target_properties(first_message failover channels PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin/examples)
