#include "checker/triage/hazard.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "checker/report/causes.h"
#include "checker/report/enums.h"
#include "checker/report/phrases.h"
#include "checker/report/words.h"
#include "checker/triage/fingerprint.h"
#include "common/cpp_name.h"
#include "re2/re2.h"

namespace racecheck::checker {
namespace {

using report::Finding;
using report::Op;
using Ops = std::vector<const Op*>;

constexpr size_t kShortHashDigits = 8;
// Version 1 knew no deeper native frames.
constexpr int kFramesOfVersion1 = 12;

// torch.compile numbers its kernels, and names their files by a hash of their text.
const LazyRE2 kGeneratedKernel = {R"(^(triton_\w+)_(\d+)\b)"};
const LazyRE2 kGeneratedFile = {R"(c[a-z2-7]{51}\.py)"};

std::string BareName(const std::string& name) {
  std::string bare = WithoutTemplateArguments(WithoutBuildTags(name));
  if (bare.starts_with("triton_")) RE2::Replace(&bare, *kGeneratedKernel, "\\1");
  return bare;
}

std::string BareFile(const std::string& base_name) {
  const bool is_generated =
      base_name.ends_with(".py") && RE2::FullMatch(base_name, *kGeneratedFile);
  return is_generated ? "generated code" : base_name;
}

Spelling Bare() {
  return {[](const Op& op) { return BareName(op.name()); }, BareName, BareFile};
}

std::string ShortHashOf(std::string_view text) { return HashOf(text).substr(0, kShortHashDigits); }

Ops OpsOf(const Finding& finding) {
  Ops ops;
  for (const Op& op : finding.ops()) ops.push_back(&op);
  return ops;
}

std::string VariantOf(const Ops& ops) {
  static const LazyRE2 kNumber = {R"([<,] ?(?:\(\w+\))?(-?\d+|true|false))"};
  std::vector<std::string> parts;
  for (const Op* op : ops) {
    std::string& part = parts.emplace_back();
    re2::StringPiece rest = op->name();
    for (std::string number; RE2::FindAndConsume(&rest, *kNumber, &number);) part += number + ",";
    if (std::string n; RE2::PartialMatch(op->name(), *kGeneratedKernel, nullptr, &n)) part += n;
    for (const report::Frame& frame : op->frames()) {
      if (const std::string file = BaseName(frame.file()); BareFile(file) != file) part += file;
    }
  }
  std::ranges::sort(parts);
  return std::ranges::all_of(parts, &std::string::empty) ? ""
                                                         : ShortHashOf(absl::StrJoin(parts, ";"));
}

// `add` extends a path by one op.
template <class Add>
Identity::Path PathOf(const Ops& ops, const Add& add) {
  std::vector<Identity::Path> parts(ops.size());
  for (size_t i = 0; i < ops.size(); ++i) add(*ops[i], parts[i]);
  std::ranges::sort(parts);
  Identity::Path path;
  for (const auto& [lines, text] : parts) {
    path.first.insert(path.first.end(), lines.begin(), lines.end());
    absl::StrAppend(&path.second, text, "\n");
  }
  return path;
}

Identity::Path BarePathOf(const Ops& ops, int most_frames) {
  return PathOf(ops, [&](const Op& op, Identity::Path& path) {
    for (int i = 0; i < std::min(op.frames_size(), most_frames); ++i) {
      const report::Frame& frame = op.frames(i);
      // A signature would spell out template arguments again.
      const bool has_signature = frame.function().find('(') != std::string::npos;
      const std::string name =
          has_signature ? WithoutSignature(frame.function()) : frame.function();
      path.first.push_back(frame.line());
      absl::StrAppend(&path.second, BareName(name), " ", frame.file(), ";");
    }
  });
}

std::string Describe(const Op& op, const Spelling& spelling) {
  const std::string place = spelling.function(BaseName(report::Location(op.frames())));
  return absl::StrCat(Quoted(spelling.name(op)), place.empty() ? "" : " at ", place);
}

std::string Describe(const Finding& finding, const Spelling& spelling) {
  std::vector<std::string> sites;
  for (const Op& op : finding.ops()) sites.push_back(Describe(op, spelling));
  std::ranges::sort(sites);
  return absl::StrCat(finding.kind(), sites.empty() ? "" : " ", absl::StrJoin(sites, " and "));
}

// One statement may make any number of buffers. With no lines, the number alone tells statements
// apart.
std::string BufferOf(const Op& op, const Finding& finding) {
  static const LazyRE2 kNumber = {R"( #\d+$)"};
  std::string name = op.has_buffer() ? op.buffer() : finding.buffer().name();
  if (!op.frames().empty() && op.frames(0).line() != 0) RE2::Replace(&name, *kNumber, "");
  return name;
}

constexpr const char* kBefore = "issued before";
constexpr const char* kAfter = "issued after";
constexpr const char* kEither = "beside";

// How `op` stands to the finding's other op. Each order of issue lacks a wait of its own.
std::vector<const char*> OrdersOf(const Op& op, const Finding& finding) {
  if (!finding.has_issue_order()) return {kEither};
  if (finding.issue_order() == "both") return {kBefore, kAfter};
  return {(&op == &finding.ops(0)) == (finding.issue_order() == "as listed") ? kBefore : kAfter};
}

// `others` are ways to tell what `op` meets, with their texts in place of hashes. Any will do.
void AddMarks(const Op& op, const Finding& finding, std::span<const Mark> others,
              const std::string& subject, Identity& identity) {
  const auto hash = [](const Mark& other, const char* order) {
    return ShortHashOf(absl::StrCat(order, ";", other.hash));
  };
  for (const char* order : OrdersOf(op, finding)) {
    std::vector<std::string>& need = identity.needs.emplace_back();
    for (const Mark& other : others) {
      identity.marks.push_back(
          {hash(other, order), absl::StrCat(subject, order, " ", other.description)});
      for (const char* known : {kBefore, kAfter, kEither}) {
        if (known == order || known == kEither || order == kEither)
          need.push_back(hash(other, known));
      }
    }
  }
}

Identity OfCopy(const Op& copy, const Finding& finding) {
  const Op& kernel = finding.ops(&copy == &finding.ops(0) ? 1 : 0);
  Identity identity = {.hash = HashOf("copy;" + SiteText(copy, Bare())),
                       .variant = VariantOf({&copy}),
                       .path = BarePathOf({&copy}, copy.frames_size()),
                       .description = "races of " + Describe(copy, Bare()),
                       .is_of_copy = true};
  std::vector<Mark> others = {{absl::StrCat(finding.kind(), ";", SiteText(kernel, Bare())),
                               absl::StrCat(Describe(kernel, Bare()), " (", finding.kind(), ")")}};
  // On one queue, the wait that one kernel lacks is the one that the next would.
  if (kernel.has_queue() && finding.has_buffer()) {
    const std::string buffer = BufferOf(copy, finding);
    const bool is_near = copy.process() == kernel.process() && copy.device() == kernel.device();
    others.push_back({absl::StrJoin(std::array{copy.role(), buffer, copy.queue(), kernel.queue(),
                                               std::string(is_near ? "near" : "far")},
                                    "\n"),
                      absl::StrCat("any kernel on ", Quoted(kernel.queue()), ", in its ",
                                   copy.role(), " of ", Quoted(buffer))});
  }
  AddMarks(copy, finding, others, "", identity);
  return identity;
}

// Who launched it says nothing of the mistake.
Identity InsideKernel(const Finding& finding) {
  std::set<std::string> sites;
  bool has_source = false;
  for (const Op& op : finding.ops()) {
    const std::string file = op.frames().empty() ? "" : BareFile(BaseName(op.frames(0).file()));
    has_source |= !file.empty();
    sites.insert(absl::StrCat(BareName(op.name()), ";", file));
  }
  const bool is_shared = finding.buffer().name() == "shared memory";
  return {.hash = HashOf(absl::StrCat("inside;", finding.kind(), ";", is_shared ? "shared;" : "",
                                      absl::StrJoin(sites, ";"))),
          .variant = VariantOf(OpsOf(finding)),
          .path = BarePathOf(OpsOf(finding), 1),
          .description = Describe(finding, Bare()),
          .is_unrolled = !has_source};
}

Identity OfSites(const Finding& finding) {
  Identity identity = {.hash = HashOf(FindingText(finding, Bare())),
                       .variant = VariantOf(OpsOf(finding)),
                       .path = BarePathOf(OpsOf(finding), INT32_MAX),
                       .description = Describe(finding, Bare())};
  if (finding.ops().empty()) identity.path.second = absl::StrJoin(finding.details(), "\n");
  if (finding.ops_size() != 2 || FamilyOf(report::KindOf(finding)) != Family::kRace)
    return identity;
  const auto order = SiteText(finding.ops(0), Bare()) <=> SiteText(finding.ops(1), Bare());
  if (order == 0) return identity;
  const Op& first = finding.ops(order < 0 ? 0 : 1);
  const Op& second = finding.ops(order < 0 ? 1 : 0);
  AddMarks(first, finding, std::array{Mark{"", Quoted(BareName(second.name()))}},
           Quoted(BareName(first.name())) + " ", identity);
  if (!finding.has_issue_order()) identity.marks.clear();
  return identity;
}

}  // namespace

Identity IdentityOf(const Finding& finding) {
  if (finding.inside_kernel()) return InsideKernel(finding);
  const Op* copy = report::CopyOf(finding);
  return copy != nullptr ? OfCopy(*copy, finding) : OfSites(finding);
}

Identity Version1IdentityOf(const Finding& finding) {
  const Spelling raw = {[](const Op& op) { return op.has_raw_name() ? op.raw_name() : op.name(); }};
  const auto add = [&](const Op& op, Identity::Path& path) {
    path.second = absl::StrCat(raw.name(op), ";", op.test());
    for (int i = 0; i < op.frames_size(); ++i) {
      const report::Frame& frame = op.frames(i);
      const bool is_deeper = i >= kFramesOfVersion1 + (finding.inside_kernel() ? 1 : 0);
      if (is_deeper && !frame.file().ends_with(".py")) break;
      path.first.push_back(frame.line());
      absl::StrAppend(&path.second, ";", frame.function(), " ", frame.file());
    }
  };
  Identity identity = {.hash = HashOf(FindingText(finding, raw)),
                       .path = PathOf(OpsOf(finding), add),
                       .description = Describe(finding, raw)};
  if (finding.ops().empty()) identity.path.second = finding.fingerprint();
  return identity;
}

void AddHazards(std::span<Finding> findings) {
  using Paths = std::map<Identity::Path, std::vector<Finding*>>;
  std::map<std::pair<std::string, std::string>, Paths> groups;
  for (Finding& finding : findings) {
    Identity identity = IdentityOf(finding);
    if (identity.is_unrolled) identity.path = {};
    groups[{identity.hash, identity.variant}][std::move(identity.path)].push_back(&finding);
  }
  for (const auto& [key, paths] : groups) {
    size_t index = 0;
    for (const auto& [path, alike] : paths) {
      for (Finding* finding : alike) finding->set_hazard(WithNumber(key.first, index));
      ++index;
    }
  }
}

}  // namespace racecheck::checker
