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
#include "capture/lower/host/threads.h"
#include "capture/lower/memory/memory.h"
#include "capture/lower/output/keys.h"
#include "capture/lower/output/op.h"
#include "capture/lower/output/remarks.h"
#include "capture/lower/output/trace_out.h"
#include "capture/lower/streams/streams.h"

namespace racecheck::lower {

// Memory that can be mapped at several addresses, perhaps in several processes.
struct Backing {
  Place place;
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
  Lifetimes(Exports& exports, Keys& keys, TraceOut& out, Threads& threads, Streams& streams,
            Remarks& remarks, Memory& memory)
      : exports_(exports),
        keys_(keys),
        out_(out),
        threads_(threads),
        streams_(streams),
        remarks_(remarks),
        memory_(memory) {}

  // Another process's uses must lie between a pool pointer's allocation and its free (I3). No op
  // can say that across processes, so both then count as writes of all of it.
  void ExpectPoolExports() { pool_ends_write_ = true; }

  void Allocate(const Caller& caller, const log::Allocate& allocate, uint32_t device);
  void Free(const Caller& caller, uint64_t address, log::Vendor vendor, Context& current);
  Task AllocateAsync(const log::AllocateAsync& allocate, uint32_t device, SiteId site);
  Task FreeAsync(uint64_t address, SiteId site);

  // `device` is the job's number for the record's, or none for the host.
  void Map(const Caller& caller, const log::Map& map, std::optional<uint32_t> device);
  // `exporters_free` names the op that ends an import if the exporter frees first.
  void Share(const Caller& caller, const log::Record& record, SiteId exporters_free);
  // Registered memory aliases wherever the job registers the same bytes of a shared file.
  void ShareFile(const log::HostMemory& memory);

 private:
  void Import(const Caller& caller, const log::Share& share, Backing& backing,
              SiteId exporters_free);
  Op End(Allocation& allocation, SiteId site);
  void FreeOnceIdle(const Caller& caller, Allocation& allocation);

  Exports& exports_;
  Keys& keys_;
  TraceOut& out_;
  Threads& threads_;
  Streams& streams_;
  Remarks& remarks_;
  Memory& memory_;
  std::map<uint64_t, std::shared_ptr<Backing>> physical_;  // By handle.
  std::map<BufferId, std::shared_ptr<Backing>> exported_;
  QueueId frees_{};
  bool pool_ends_write_ = false;
};

}  // namespace racecheck::lower
