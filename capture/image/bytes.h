// Reads little-endian fields of untrusted bytes. Whatever lies out of range is reported as absent.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

namespace racecheck::image {

inline std::optional<std::string_view> Slice(std::string_view bytes, uint64_t offset,
                                             uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) return std::nullopt;
  return bytes.substr(offset, size);
}

template <typename T>
std::optional<T> Load(std::string_view bytes, uint64_t offset = 0) {
  const std::optional<std::string_view> field = Slice(bytes, offset, sizeof(T));
  if (!field) return std::nullopt;
  T value;
  std::memcpy(&value, field->data(), sizeof(T));
  return value;
}

// Stops at the first difference, unlike starts_with: ImagesAt does not know where its bytes end.
inline bool HasMagic(std::string_view bytes, std::string_view magic) {
  if (bytes.size() < magic.size()) return false;
  for (size_t i = 0; i < magic.size(); ++i) {
    if (bytes[i] != magic[i]) return false;
  }
  return true;
}

inline std::string_view UpToZero(std::string_view bytes) {
  return bytes.substr(0, bytes.find('\0'));
}

}  // namespace racecheck::image
