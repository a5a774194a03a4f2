// Writing the JSON that python/sennit/doctor reads.
#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace sennit::doctor::json {

// The arguments of these two are JSON already.
std::string object(std::initializer_list<std::pair<std::string_view, std::string>> fields);
std::string list(std::span<const std::string> items);

std::string text(std::string_view value);

}  // namespace sennit::doctor::json
