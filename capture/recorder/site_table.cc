#include "capture/recorder/site_table.h"

#include <functional>

#include "capture/recorder/encode.h"

namespace racecheck::capture {

size_t SiteTable::Hash::operator()(const Key& key) const {
  return std::hash<std::string_view>()(key.text) ^ (std::hash<const char*>()(key.file) + key.line);
}

SiteTable::Entry SiteTable::Intern(const Site& site) {
  Key key{site.name, site.where.file_name(), site.where.function_name(), site.where.line()};
  if (!site.callers.empty()) {
    encoded_.Clear();
    EncodeSite(0, site, encoded_);
    key = {encoded_.bytes()};
  }
  if (key.text.empty() && key.line == 0) return {};
  if (const auto known = ids_.find(key); known != ids_.end()) return {known->second};
  key.text = texts_.emplace_back(key.text);
  const auto id = static_cast<uint32_t>(texts_.size());
  ids_.emplace(key, id);
  return {.id = id, .is_new = true};
}

}  // namespace racecheck::capture
