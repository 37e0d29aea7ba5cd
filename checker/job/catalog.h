// The names of a job: its sites, queues and shared objects. They stay the same over every reading
// of the job, and of its repaired copies.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "checker/job/sharing.h"
#include "common/ids.h"

namespace racecheck::checker {

enum class SiteId : uint32_t {};
enum class QueueId : uint32_t {};

struct Frame {
  std::string function;
  std::string file;
  uint32_t line = 0;

  friend auto operator<=>(const Frame&, const Frame&) = default;
};

struct Site {
  std::string name;
  std::vector<Frame> frames;
  std::string test;
  std::string raw_name;  // As declared, if `name` has lost the tags of its build.

  friend auto operator<=>(const Site&, const Site&) = default;
};

// See Terms in trace.proto.
struct Terms {
  struct Scope {
    std::string name;
    std::string remedy;
  };

  std::vector<std::string> places;
  std::vector<Scope> scopes;
  std::string doubt;
  std::string wait;
  std::string wait_for;
};

struct Queue {
  uint32_t process = 0;
  uint32_t id = 0;  // In its file.
  std::string name;
  std::optional<uint32_t> device;

  std::string DisplayName() const;
};

class Catalog {
 public:
  // Sites with equal name, frames and test are one.
  SiteId Intern(Site site);
  QueueId Intern(Queue queue);
  void SetTerms(SiteId id, Terms terms);

  const Site& site(SiteId id) const { return sites_[Raw(id)]; }
  const Queue& queue(QueueId id) const { return queues_[Raw(id)]; }
  // Null unless its producer gave any.
  const Terms* terms(SiteId id) const;
  size_t site_count() const { return sites_.size(); }
  size_t queue_count() const { return queues_.size(); }
  Sharing& sharing() { return sharing_; }

 private:
  struct SiteHash {
    size_t operator()(const Site* site) const;
  };
  struct SiteEqual {
    bool operator()(const Site* a, const Site* b) const { return *a == *b; }
  };

  std::deque<Site> sites_;
  std::deque<Queue> queues_;
  absl::flat_hash_map<const Site*, SiteId, SiteHash, SiteEqual> site_ids_;
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, QueueId> queue_ids_;
  absl::flat_hash_map<SiteId, Terms> terms_;
  Sharing sharing_;
};

}  // namespace racecheck::checker
