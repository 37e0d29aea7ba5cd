#include "checker/report/junit.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "checker/report/enums.h"
#include "checker/report/phrases.h"
#include "checker/report/printable.h"
#include "checker/report/text.h"

namespace racecheck::report {
namespace {

struct Case {
  std::string group;
  std::string name;
  std::string outcome;  // "failure", "error", "skipped", or "" for a pass.
  std::string message;
  std::string lines;  // Printable.
};

// A CI system follows a case by its name, so that has nothing that varies from run to run.
Case CaseOf(const Finding& finding, const Report& report) {
  std::vector<std::string> names;
  for (const Op& op : finding.ops()) {
    if (!op.name().empty() && std::ranges::count(names, op.name()) == 0) names.push_back(op.name());
  }
  std::ranges::sort(names);
  Case test{.group = finding.kind(),
            .name = absl::StrCat(names.empty() ? finding.kind() : absl::StrJoin(names, " and "),
                                 " [", finding.fingerprint(), "]"),
            .outcome = "skipped",
            .lines = ToText(finding, report)};
  if (const std::vector<std::string> tests = TestsOf(finding); !tests.empty()) {
    test.name = absl::StrCat(absl::StrJoin(tests, " and "), ": ", test.name);
  }
  if (finding.has_reason()) {
    test.message = "suppressed, because " + finding.reason();
  } else if (finding.has_accepted_by()) {
    test.message = "in the baseline";
  } else if (SeverityOf(finding) >= SeverityNamed(report.fail_on())) {
    test.outcome = "failure";
    test.message = Headline(finding);
  } else {
    test.message = "warning: " + Headline(finding);
  }
  return test;
}

Case Completeness(const Report& report) {
  Case test{.group = "trace", .name = "everything was checked"};
  for (const std::string& reason : report.not_checked()) {
    absl::StrAppend(&test.lines, "not checked: ", Printable(reason), "\n");
  }
  absl::StrAppend(&test.lines, Conclusion(report), "\n");
  if (!report.not_checked().empty()) {
    test.outcome = "error";
    test.message = "incomplete: " + report.not_checked(0);
  }
  return test;
}

std::string ToXml(const Case& test) {
  std::string xml = absl::StrCat("    <testcase classname=\"racecheck.", Markup(test.group),
                                 "\" name=\"", Markup(test.name), "\" time=\"0\">\n");
  const std::string message = absl::StrCat(" message=\"", Markup(test.message), "\"");
  if (test.outcome == "failure" || test.outcome == "error") {
    absl::StrAppend(&xml, "      <", test.outcome, message, " type=\"", Markup(test.group), "\">",
                    MarkupLines(test.lines), "</", test.outcome, ">\n");
  } else {
    if (test.outcome == "skipped") absl::StrAppend(&xml, "      <skipped", message, "/>\n");
    absl::StrAppend(&xml, "      <system-out>", MarkupLines(test.lines), "</system-out>\n");
  }
  return xml + "    </testcase>\n";
}

}  // namespace

std::string ToJunit(const Report& report) {
  std::vector<Case> cases;
  for (const Finding& finding : report.findings()) cases.push_back(CaseOf(finding, report));
  for (const Finding& finding : report.accepted()) cases.push_back(CaseOf(finding, report));
  cases.push_back(Completeness(report));

  const auto count = [&](std::string_view outcome) {
    return std::ranges::count(cases, outcome, &Case::outcome);
  };
  const std::string totals =
      absl::StrCat(" name=\"racecheck\" tests=\"", cases.size(), "\" failures=\"", count("failure"),
                   "\" errors=\"", count("error"), "\" time=\"0\"");
  std::string xml =
      absl::StrCat("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites", totals, ">\n",
                   "  <testsuite", totals, " skipped=\"", count("skipped"), "\">\n",
                   "    <properties>\n      <property name=\"verdict\" value=\"", report.verdict(),
                   "\"/>\n    </properties>\n");
  for (const Case& test : cases) xml += ToXml(test);
  return xml + "  </testsuite>\n</testsuites>\n";
}

}  // namespace racecheck::report
