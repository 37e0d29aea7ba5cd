#include "tests/link/sealed_checker.h"

#include <utility>

#include "checker/check.h"
#include "trace/open.h"

namespace racecheck::sealed {

std::string Check(std::string trace) {
  const auto input = trace::MemoryInput("trace", std::move(trace));
  const trace::Input* const inputs[] = {input.get()};
  const auto report = checker::Check(inputs, {});
  if (!report.ok()) return "error: " + std::string(report.status().message());
  std::string result = report->verdict();
  for (const auto& finding : report->findings()) result += " " + finding.kind();
  return result;
}

}  // namespace racecheck::sealed
