// The queues, sites, buffers and events of one file: declares them, turns a draft's ids into their
// indices, and releases them. Ops inside and outside graphs share these names.
//
// Methods throw when the trace breaks a rule; see invalid.h.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/ids.h"
#include "trace/op.h"
#include "trace/read/draft.h"
#include "trace/read/id_table.h"
#include "trace/read/reader.h"
#include "trace/trace.pb.h"

namespace racecheck::trace {

class Names {
 public:
  explicit Names(Declarations& declarations) : declarations_(declarations) {}

  QueueIndex DeclareQueue(const v1::Queue& queue);
  void DeclareSite(const v1::Site& site);
  void DeclareBuffer(std::string_view payload);
  void AmendBuffer(std::string_view payload) const;
  void DeclareHazard(const v1::Hazard& declared) const;

  // Sets the op's site and the indices of its action, leaving `launch` and patches to Graphs.
  void ResolveSiteAndAction(Draft& draft) {
    Op& op = draft.op;
    op.site = draft.site_id ? declared_sites_[sites.Get(*draft.site_id)] : SiteNamed(draft.name);
    if (op.action == Action::kRecord || op.action == Action::kWait) {
      op.target = Raw(events.Name(draft.target_id));
    } else if (op.action == Action::kAlloc || op.action == Action::kFree) {
      op.target = Raw(buffers.Get(draft.target_id));
    } else if (op.action == Action::kJoin) {
      ResolveJoin(draft);
    }
  }

  void ResolveAccesses(AccessList& list) const {
    const AccessList::Detail* detail = list.details.data();
    for (Access& access : list.accesses) {
      if (detail->buffer_id != 0) {
        access.buffer = buffers.Get(detail->buffer_id);
        CheckReach(access.buffer, *detail);
      }
      ++detail;
    }
  }

  void CheckReach(BufferIndex buffer, const AccessList::Detail& detail) const {
    if (detail.last_byte > UINT64_MAX - buffer_states_[buffer].base) RejectReach(detail);
  }

  // kNoSite unless the site is declared.
  SiteIndex FindSite(uint32_t id) const {
    const uint32_t declaration = sites.Find(id);
    return declaration == IdTable<uint32_t>::kNoIndex ? kNoSite : declared_sites_[declaration];
  }
  uint64_t BaseOf(BufferIndex buffer) const { return buffer_states_[buffer].base; }

  // Counts one run of an `alloc` or a `free`.
  void CountLifetime(Action action, BufferIndex buffer);

  IdTable<QueueIndex> queues{"queue"};
  IdTable<uint32_t> sites{"site"};  // Numbers the declarations.
  IdTable<BufferIndex> buffers{"buffer"};
  IdTable<EventIndex> events{"event"};

 private:
  struct BufferState {
    uint64_t id = 0;
    uint64_t base = 0;
    bool allocated = false;
    bool freed = false;
  };

  [[noreturn]] static void RejectReach(const AccessList::Detail& detail);
  void ResolveJoin(Draft& draft) const;
  SiteIndex SiteNamed(std::string_view name);

  Declarations& declarations_;
  IdVector<BufferIndex, BufferState> buffer_states_;

  // Declared and named sites take their indices from one count.
  uint32_t site_count_ = 0;
  std::vector<SiteIndex> declared_sites_;  // By index in `sites`.
  absl::flat_hash_map<std::string, SiteIndex> named_sites_;
};

}  // namespace racecheck::trace
