// A checkpoint, with every byte of each tensor that it gives out.
#include "runtime/files/safetensors.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "tests/fuzz/fuzz.h"

namespace racecheck::fuzz {

bool Fuzz(std::string_view input) {
  WriteScratchFile("model.safetensors", input);
  const auto tensors = runtime::Safetensors::Open(ScratchFolder());
  if (!tensors.ok()) return false;

  uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, input.data(), sizeof header_bytes);
  const auto header = runtime::Json::Parse(input.substr(sizeof header_bytes, header_bytes));
  Require(header.ok(), "an accepted file has a header");
  for (const auto& [name, description] : header->Members()) {
    std::vector<int64_t> shape;
    for (const runtime::Json& extent : description["shape"].Items()) {
      shape.push_back(extent.Int().value_or(1));
    }
    // A model asks only for shapes that its config allows.
    const auto is_modest = [](int64_t extent) { return extent > 0 && extent < 1 << 15; };
    if (shape.empty() || shape.size() > 3 || !std::ranges::all_of(shape, is_modest)) continue;
    const auto tensor = tensors->Get(name, shape);
    if (!tensor.ok()) continue;
    const std::string_view bytes(tensor->Row<const char>(0), tensor->rows * tensor->row_bytes());
    Require(bytes.size() <= input.size() && input.find(bytes) != std::string_view::npos,
            "a tensor lies within its file");
  }
  return true;
}

}  // namespace racecheck::fuzz
