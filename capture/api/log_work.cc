#include "capture/api/log_work.h"

#include <sys/uio.h>
#include <unistd.h>

#include <string>

#include "capture/api/allocations.h"
#include "capture/api/failure.h"
#include "capture/host/modules.h"

namespace racecheck::api {
namespace {

using probe::Call;

// The lowering follows pointer tables through the bytes of small uploads. Empty if the copy is
// large, or if its source is not `readable` for sure and turns out not to be.
std::string SmallSource(const log::Copy& copy, bool readable) {
  if (copy.height != 1 || copy.depth != 1 || copy.width_bytes > log::kMaxPayloadBytes) return {};
  auto* source = reinterpret_cast<char*>(copy.from.address);
  const probe::OpenHostMemory open(source, copy.width_bytes);
  if (readable) return {source, copy.width_bytes};
  std::string bytes(copy.width_bytes, '\0');
  const iovec to{bytes.data(), bytes.size()};
  const iovec from{source, bytes.size()};
  const ssize_t read = process_vm_readv(getpid(), &to, 1, &from, 1, 0);
  return static_cast<Size>(read) == bytes.size() ? bytes : std::string();
}

template <typename Record>
Record AimedAt(log::Target target, Record record) {
  record.target = target;
  return record;
}

template <typename Record>
void LogWork(Call& call, log::Target target, const Record& record) {
  call.Log(AimedAt(target, record));
}

void LogWork(Call& call, log::Target target, const HostWork& host) {
  LogWork(call, target, host.record);
}

void LogWork(Call& call, log::Target target, const CollectiveWork& collective) {
  LogWork(call, target, collective.record);
}

void LogWork(Call& call, log::Target target, const KernelWork& launch) {
  probe::Kernel* kernel = launch.kernel;
  if (kernel == nullptr) kernel = probe::KernelOf(nullptr, "an unnamed kernel");
  probe::LogLaunch(call, AimedAt(target, launch.record), kernel, launch.arguments, launch.extra);
}

// A copy of nothing need not even wait.
void LogWork(Call& call, log::Target target, const CopyWork& copy) {
  if (target.node == 0 && IsEmpty(copy.record)) return;
  const bool is_final = copy.source == CopyWork::Source::kFinal;
  const bool may_be_final = copy.source == CopyWork::Source::kFinalIfOnHost &&
                            copy.kind != kDeviceToHost && copy.kind != kDeviceToDevice &&
                            MayBeHostMemory(copy.record.from.address);
  const bool keeps_source = target.node == 0 && (is_final || may_be_final);
  call.Log(AimedAt(target, copy.record), {keeps_source ? SmallSource(copy.record, is_final) : ""});
}

void LogWork(Call& call, log::Target target, const log::Fill& fill) {
  if (target.node != 0 || !IsEmpty(fill)) call.Log(AimedAt(target, fill));
}

void LogWork(Call& call, log::Target target, const log::FreeAsync& free) {
  if (free.address != 0) call.Log(AimedAt(target, free));
}

void LogWork(Call& call, log::Target target, const LibraryWork& routine) {
  call.Log(AimedAt(target, routine.record), {probe::BytesOf(routine.operands)});
}

void LogWork(Call& call, log::Target target, const ConditionalWork& choice) {
  call.Log(AimedAt(target, choice.record),
           {probe::BytesOf(std::span(*choice.bodies, choice.body_count))});
}

void LogWork(Call& call, log::Target target, const AllocateWork& allocate) {
  log::AllocateAsync record = AimedAt(target, allocate.record);
  record.address = *allocate.result;
  if (record.address == 0) return;
  record.is_private = !HasExportablePool();
  // The header's device says whose memory it is, unless it must say whose default stream is meant.
  const bool on_default_stream =
      target.how == log::Target::kStream && target.handle <= log::kPerThreadStream;
  if (allocate.device >= 0 && !on_default_stream) call.SetDevice(allocate.device);
  call.Log(record);
  // A graph's memory is not there until it is launched.
  if (target.node == 0)
    Remember({record.address, record.size, record.memory, kNoOwner, OwnPages()});
}

}  // namespace

void LogRequest(Call& call, const Request& request) {
  if (!call.outermost()) return;
  if (request.unmodelled != nullptr) call.Unmodelled(request.unmodelled);
  for (const log::Copy& copy : request.final_sources) {
    const std::string bytes = SmallSource(copy, /*readable=*/true);
    if (!bytes.empty()) call.Log(log::Contents{copy.from.address}, {bytes});
  }
  const Destination& to = request.to;
  log::Target target = to.target;
  if (target.how == log::Target::kAddNode) target.node = *to.new_node;
  std::visit([&](const auto& work) { LogWork(call, target, work); }, request.work);
  for (Size i = 0; i < to.dependencies.size(); ++i) {
    call.Log(log::GraphEdge{to.dependencies[i], target.node, KindOfEdge(to.edge_data, i)});
  }
}

log::GraphEdge::Kind KindOfEdge(const EdgeData* data, Size index) {
  const EdgeData edge = data == nullptr ? EdgeData() : data[index];
  if (edge.from_port == EdgeData::kLaunchCompletion) return log::GraphEdge::kLaunchCompletion;
  const bool is_full = edge.from_port == EdgeData::kEnd && edge.type == EdgeData::kFull;
  return is_full ? log::GraphEdge::kFull : log::GraphEdge::kProgrammatic;
}

CopyWork InBatch(CopyWork copy, CopyAttributes::Order order) {
  Require(order >= CopyAttributes::kInStream && order <= CopyAttributes::kAnyTime);
  copy.record.flags = log::Copy::kBatched;
  if (order == CopyAttributes::kDuringCall) copy.record.flags |= log::Copy::kSourceDuringCall;
  if (order == CopyAttributes::kAnyTime) copy.record.flags |= log::Copy::kSourceAnyTime;
  return copy;
}

std::vector<CopyWork> BatchOf(const Address* to, const Address* from, std::span<const Size> sizes,
                              const CopyAttributes* attributes, std::span<const Size> starts) {
  Require(to != nullptr && from != nullptr && sizes.data() != nullptr);
  Require(starts.empty() || (attributes != nullptr && starts.data() != nullptr));
  std::vector<CopyWork> copies;
  auto order = CopyAttributes::kInStream;
  for (Size i = 0, next = 0; i < sizes.size(); ++i) {
    while (next < starts.size() && starts[next] <= i) order = attributes[next++].source_order;
    copies.push_back(InBatch(CopyOf(to[i], from[i], sizes[i], kDefaultKind), order));
  }
  EndBatch(copies);
  return copies;
}

void EndBatch(std::vector<CopyWork>& copies) {
  std::erase_if(copies, [](const CopyWork& copy) { return IsEmpty(copy.record); });
  if (!copies.empty()) copies.back().record.flags |= log::Copy::kLastOfBatch;
}

}  // namespace racecheck::api
