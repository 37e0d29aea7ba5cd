// The places in a program where its calls were made. A site is a name and a stack of
// addresses. Once symbolised, it loses the frames of
// probes, vendors' libraries and launch stubs, so that the first is the program's own line.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "capture/log/reader.h"
#include "capture/lower/output/op.h"
#include "capture/lower/sites/script_frames.h"
#include "capture/lower/sites/symbolizer.h"
#include "common/dcheck.h"

namespace racecheck::lower {

// The program's own among the frames of a stack, innermost first.
std::vector<SourceFrame> OwnFrames(std::vector<SourceFrame> all);

// What a site's ops do, where the lowering treats them or words their fixes apart.
enum class SiteRole : uint8_t {
  kPlain,
  // A thread's own loads and stores, which are not checked against each other.
  kHostAccess,
  kAllocatesTensor,
  kFreesTensor,
  kCollective,
};

// The reasons why a site's accesses are approximate.
using Doubts = std::set<std::string, std::less<>>;

struct ResolvedSite {
  // "`name` (file:line)".
  std::string Mention() const;

  std::string name;
  std::vector<SourceFrame> frames;
  std::string doubt;
  SiteRole role = SiteRole::kPlain;
  bool is_in_script = false;
  std::string test;
  std::string variable;  // What its statement allocates or creates, if the source is at hand.
  std::string maker;     // Failing that, the function to call it after.
};

struct ResolvedSites {
  const ResolvedSite& operator[](SiteId id) const { return all[static_cast<uint32_t>(id) - 1]; }

  std::vector<ResolvedSite> all;
  std::string note;  // Why lines are missing, if they all are.
};

class Sites {
 public:
  // Without a symbolizer, frames are only offsets in their files.
  explicit Sites(Symbolizer* symbolizer) : symbolizer_(symbolizer) {}

  void AddObject(const log::Record& record);
  void AddScriptFrame(const log::Record& record) { script_frames_.Add(record); }
  void AddStack(const log::Record& record);

  // The site of a record: its stack, under `name`, or else that of its op or its entry point.
  SiteId Of(const log::Record& record, std::string_view name = {});
  // The site of an instruction, with the return addresses of its callers.
  SiteId At(uint64_t pc, std::vector<uint64_t> callers, std::string_view name);

  // The same place under another name.
  SiteId Renamed(SiteId site, std::string_view name) {
    return Intern(*sites_[IndexOf(site)].stack, name);
  }
  // A line of the kernel that `launch` starts. With no file, it is one of its PTX.
  SiteId Inside(SiteId launch, std::string_view file, uint32_t line);

  // Whether Python's PyTorch has made calls, and no adapter has told of them.
  bool LacksAdapter() const;

  uint32_t size() const { return sites_.size(); }
  std::string_view NameOf(SiteId site) const { return sites_[IndexOf(site)].name; }

  // Adds a reason why the site's accesses are approximate.
  void Doubt(SiteId site, std::string_view reason);
  void SetRole(SiteId site, SiteRole role) { sites_[IndexOf(site)].role = role; }
  // It makes a queue or a buffer, which its statement may name. It may be no site.
  void MarkMaker(SiteId site) {
    if (site != SiteId{}) sites_[IndexOf(site)].is_maker = true;
  }

  // As far as it is known now. Its role and its doubts may yet change.
  ResolvedSite Resolve(SiteId id) const;
  ResolvedSites ResolveAll() const;

 private:
  struct Object {
    uint64_t begin = 0;
    uint64_t end = 0;
    uint64_t bias = 0;
    std::string path;
  };
  struct Stack {
    std::vector<uint64_t> addresses;  // Return addresses.
    ScriptStack script;
    std::string_view entry_point;
    size_t objects = 0;  // How many had been logged.
    std::map<std::string, SiteId, std::less<>> sites;
  };
  struct Site {
    Stack* stack = nullptr;
    std::string_view name;
    Doubts doubts;
    SiteRole role = SiteRole::kPlain;
    bool is_maker = false;
    const SourceFrame* in_kernel = nullptr;  // It comes before the frames of the stack.
  };

  size_t IndexOf(SiteId site) const {
    DCHECK(site != SiteId{} && static_cast<uint32_t>(site) <= size());
    return static_cast<uint32_t>(site) - 1;
  }
  SiteId Intern(Stack& stack, std::string_view name);
  const Object* ObjectAt(const Stack& stack, uint64_t address) const;
  std::vector<SourceFrame> NativeFrames(const Stack& stack) const;

  Symbolizer* const symbolizer_;
  std::vector<Object> objects_;
  ScriptFrames script_frames_;
  bool has_operations_ = false;
  absl::node_hash_map<uint32_t, Stack> stacks_;
  std::map<std::vector<uint64_t>, Stack> instruction_stacks_;
  std::map<std::pair<SiteId, SourceFrame>, SiteId> inside_;
  std::vector<Site> sites_;
};

}  // namespace racecheck::lower
