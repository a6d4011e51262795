#include "verbs_provider/json/json_line.h"

#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <nlohmann/json.hpp>

namespace uroce::verbs_provider {
namespace {

using Json = nlohmann::ordered_json;

void AddFields(const std::vector<roce::Field>& fields, Json& object) {
  for (const roce::Field& field : fields) {
    std::visit([&](const auto& value) { object[field.name] = value; }, field.value);
  }
}

}  // namespace

std::string JsonLine(const roce::Explanation& line) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  Json object;
  object["time_us"] = std::chrono::duration_cast<std::chrono::microseconds>(now).count();
  object["program"] = program_invocation_short_name;
  object["pid"] = getpid();
  object["code"] = line.code;
  AddFields(line.fields, object);
  Json details = Json::array();
  for (const auto& [code, fields] : line.details) {
    Json& detail = details.emplace_back();
    detail["code"] = code;
    AddFields(fields, detail);
  }
  object["details"] = std::move(details);
  object["message"] = line.message;
  // The name of a program or a file need not be UTF-8.
  return object.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace uroce::verbs_provider
