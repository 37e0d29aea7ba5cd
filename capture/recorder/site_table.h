// Gives each distinct site an id. A site without a stack, which is nearly every one, costs a hash
// of its name and no copy.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>

#include "capture/recorder/op.h"
#include "capture/recorder/payload.h"

namespace racecheck::capture {

class SiteTable {
 public:
  struct Entry {
    uint32_t id = 0;  // 0 for a site that says nothing.
    bool is_new = false;
  };

  Entry Intern(const Site& site);

 private:
  // A source_location's strings are static, so their addresses stand for them. At worst one place
  // gets two ids, and the checker takes equal sites as one.
  struct Key {
    std::string_view text;  // The name or, with no `file`, the whole site encoded.
    const char* file = nullptr;
    const char* function = nullptr;
    uint32_t line = 0;

    friend bool operator==(const Key&, const Key&) = default;
  };
  struct Hash {
    size_t operator()(const Key& key) const;
  };

  std::unordered_map<Key, uint32_t, Hash> ids_;
  std::deque<std::string> texts_;  // What the keys point at.
  Payload encoded_;
};

}  // namespace racecheck::capture
