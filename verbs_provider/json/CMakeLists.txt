# Apart from the provider and uroce-cm, so that the JSON library is compiled once for both.
find_package(nlohmann_json REQUIRED)
add_library(uroce_json_line STATIC json_line.cc)
target_link_libraries(uroce_json_line PRIVATE nlohmann_json::nlohmann_json)
target_compile_definitions(uroce_json_line PRIVATE JSON_NO_IO)
# Nothing here is hot, and the library's templates take long to optimise.
target_compile_options(uroce_json_line PRIVATE -O0)
