// JSON text as a plain tree, which RapidJSON parses. The importers and the engine each put their
// own accessors over it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace racecheck {

struct JsonNode {
  enum class Type : uint8_t { kNull, kBool, kNumber, kString, kArray, kObject };

  Type type = Type::kNull;
  size_t offset = 0;  // Of a byte of the value's first token.
  std::string key;    // An array's items have the array's.
  std::string text;   // Of a scalar. A number is as it was written.
  std::vector<JsonNode> children;
};

enum class JsonDialect : uint8_t {
  kStandard,
  kLenient,  // Comments, trailing commas and bytes that are not UTF-8 are allowed.
};

// An error reads "line 12: cause". A zero byte ends the text.
absl::StatusOr<JsonNode> ParseJson(std::string_view text, JsonDialect dialect);

}  // namespace racecheck
