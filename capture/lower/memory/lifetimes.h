// Allocating, freeing, mapping and sharing memory.
//
// cudaFree may wait for the device, and in practice does, so the host follows that device's work
// incidentally (M2). The free itself follows the work of every device, on a queue of its own.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "capture/log/reader.h"
#include "capture/log/records.h"
#include "capture/lower/memory/memory.h"
#include "capture/lower/output/keys.h"
#include "capture/lower/output/op.h"
#include "capture/lower/output/remarks.h"
#include "capture/lower/output/trace_out.h"
#include "capture/lower/streams/streams.h"

namespace racecheck::lower {

// Memory that can be mapped at several addresses, perhaps in several processes.
struct Backing {
  Shared place;
  uint64_t size = 0;
  std::optional<uint32_t> device;
  bool is_shared = false;
  std::vector<std::weak_ptr<Allocation>> mappings;
  std::vector<std::function<void()>> on_free;  // Of its importers.
};

// A job's, by the bytes that pass from exporter to importer.
using Exports = std::map<std::string, std::shared_ptr<Backing>, std::less<>>;

class Lifetimes {
 public:
  Lifetimes(const ProcessFacts& facts, uint32_t node, Exports& exports, Keys& keys, TraceOut& out,
            Streams& streams, Remarks& remarks, Memory& memory)
      : facts_(facts),
        node_(node),
        exports_(exports),
        keys_(keys),
        out_(out),
        streams_(streams),
        remarks_(remarks),
        memory_(memory) {}

  void Allocate(const Caller& caller, const log::Record& record);
  void Free(const Caller& caller, const log::Record& record);
  Task AllocateAsync(const log::AllocateAsync& allocate, uint32_t device, SiteId site);
  Task FreeAsync(uint64_t address, SiteId site);
  void Map(const Caller& caller, const log::Record& record);
  // `exporters_free` names the op that ends an import if the exporter frees first.
  void Share(const Caller& caller, const log::Record& record, SiteId exporters_free);
  // Whether it imports what another node has yet to export.
  bool AwaitsExport(const log::Record& share) const;
  // Registered memory aliases wherever the job registers the same bytes of a shared file.
  void ShareFile(const log::HostMemory& memory);

 private:
  std::string KeyOf(const log::Record& share) const;
  void Import(const Caller& caller, const log::Share& share, Backing& backing,
              SiteId exporters_free);
  Op End(Allocation& allocation, SiteId site);
  void FreeOnceIdle(const Caller& caller, Allocation& allocation);

  const ProcessFacts& facts_;
  const uint32_t node_;
  Exports& exports_;
  Keys& keys_;
  TraceOut& out_;
  Streams& streams_;
  Remarks& remarks_;
  Memory& memory_;
  std::map<uint64_t, std::shared_ptr<Backing>> physical_;  // By handle.
  std::map<BufferId, std::shared_ptr<Backing>> exported_;
  QueueId frees_{};
};

}  // namespace racecheck::lower
