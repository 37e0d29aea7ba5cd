// What a report should say of one process besides its findings. Each is said once.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "capture/lower/output/op.h"
#include "capture/lower/sites/sites.h"

namespace racecheck::lower {

class Remarks {
 public:
  // "{}" in the text stands for the site. A gap makes the verdict incomplete, and a note does not.
  void Gap(std::string_view text, SiteId site = {}) { gaps_.Add(text, site); }
  void Note(std::string_view text, SiteId site = {}) { notes_.Add(text, site); }

  std::vector<std::string> Gaps(const ResolvedSites& sites) const { return gaps_.Worded(sites); }
  std::vector<std::string> Notes(const ResolvedSites& sites) const { return notes_.Worded(sites); }

 private:
  class List {
   public:
    void Add(std::string_view text, SiteId site) {
      if (sites_.contains(text)) return;
      sites_.emplace(text, site);
      texts_.emplace_back(text);
    }

    std::vector<std::string> Worded(const ResolvedSites& sites) const {
      std::vector<std::string> texts = texts_;
      for (std::string& text : texts) {
        const SiteId site = sites_.at(text);
        const size_t at = text.find("{}");
        if (site != SiteId{} && at != std::string::npos) text.replace(at, 2, sites[site].Mention());
      }
      return texts;
    }

   private:
    std::vector<std::string> texts_;
    std::map<std::string, SiteId, std::less<>> sites_;
  };

  List gaps_;
  List notes_;
};

}  // namespace racecheck::lower
