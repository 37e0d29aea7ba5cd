#include "checker/job/catalog.h"

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "common/cpp_name.h"

namespace racecheck::checker {

std::string Queue::DisplayName() const { return name.empty() ? absl::StrCat("#", id) : name; }

size_t Catalog::SiteHash::operator()(const Site* site) const {
  size_t hash = absl::HashOf(site->name, site->test);
  for (const Frame& frame : site->frames) {
    hash = absl::HashOf(hash, frame.function, frame.file, frame.line);
  }
  return hash;
}

SiteId Catalog::Intern(Site site) {
  if (std::string plain = WithoutBuildTags(site.name); plain != site.name) {
    site.raw_name = std::exchange(site.name, std::move(plain));
  }
  const auto id = static_cast<SiteId>(sites_.size());
  const auto [entry, added] = site_ids_.try_emplace(&sites_.emplace_back(std::move(site)), id);
  if (!added) sites_.pop_back();
  return entry->second;
}

QueueId Catalog::Intern(Queue queue) {
  const auto id = static_cast<QueueId>(queues_.size());
  const auto [entry, added] = queue_ids_.try_emplace({queue.process, queue.id}, id);
  if (added) queues_.push_back(std::move(queue));
  return entry->second;
}

void Catalog::SetTerms(SiteId id, Terms terms) { terms_[id] = std::move(terms); }

const Terms* Catalog::terms(SiteId id) const {
  const auto found = terms_.find(id);
  return found == terms_.end() ? nullptr : &found->second;
}

}  // namespace racecheck::checker
