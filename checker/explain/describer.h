// Turns ids into the names and places that a report gives.
#pragma once

#include <span>
#include <string>

#include "checker/explain/timeline.h"
#include "checker/job/catalog.h"
#include "checker/report/report.pb.h"
#include "checker/schedule/pass.h"

namespace racecheck::checker {

// As report.proto spells it in a Link.
const char* Name(Via via);

class Describer {
 public:
  Describer(const Catalog& catalog, std::span<const Process> processes)
      : catalog_(catalog), processes_(processes) {}

  report::Site Describe(SiteId id) const;
  report::Op Describe(const OpInfo& op) const;
  report::Link Describe(const Hop& hop) const;

  const Terms* TermsOf(SiteId site) const { return catalog_.terms(site); }

  // "`gemm` on `compute`".
  std::string Mention(const OpInfo& op) const;

 private:
  const Catalog& catalog_;
  std::span<const Process> processes_;
};

}  // namespace racecheck::checker
