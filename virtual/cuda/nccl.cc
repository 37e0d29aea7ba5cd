// NCCL. Its operations are kernels, so they move no data, and ranks need not meet: the checker
// matches their calls afterwards. Only a split must learn what the other ranks asked for.
#include <fcntl.h>
#include <sys/random.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

#include "capture/api/nccl/abi.h"
#include "capture/log/environment.h"
#include "virtual/cuda/stand_in.h"
#include "virtual/device/work.h"

namespace racecheck::virtual_gpu {
namespace {

using api::nccl::kInProgress;
using api::nccl::UniqueId;

enum class Result : std::uint8_t {
  kSystemError = 2,
  kInvalidUsage = 5,
  kStillInProgress = kInProgress
};

constexpr int kVersion = 22809;
constexpr int kDataTypes = 12;
constexpr int kBuiltInReductions = 5;
constexpr int kNoColor = -1;

struct Configuration {  // The start of ncclConfig_t.
  Size size;
  unsigned magic;
  unsigned version;
  int blocking;
};

struct Communicator {
  Handle handle = 0;
  std::string name;  // The same on every rank.
  int ranks = 0;
  int rank = 0;
  Context* context = nullptr;
  bool non_blocking = false;
  int splits = 0;
  int reductions = kBuiltInReductions;
};

struct Vote {
  int color = kNoColor;
  int key = 0;
};

struct Split {
  Communicator parent;
  Vote vote;
  Handle* result = nullptr;
};

// All<Group> is keyed by thread.
struct Group {
  int depth = 0;
  bool in_progress = false;  // What its end will return.
  std::vector<Split> splits;
};

Group& CurrentGroup() { return All<Group>()[CurrentThread().handle]; }

bool IsNonBlocking(const Configuration* configuration, bool otherwise) {
  const char* variable = std::getenv("NCCL_COMM_BLOCKING");  // It overrides the configuration.
  const std::string_view blocking = variable != nullptr ? variable : "";
  if (blocking == "0" || blocking == "1") return blocking == "0";
  const bool chosen = configuration != nullptr && (configuration->blocking & ~1) == 0;
  return chosen ? configuration->blocking == 0 : otherwise;
}

Handle Add(const Communicator& values) {
  const Handle handle = NewHandle();
  return (All<Communicator>()[handle] = values).handle = handle;
}

void GetVersion(int* version) { Given(version) = kVersion; }

void GetUniqueId(UniqueId* id) {
  unsigned long long random[2] = {};  // NOLINT(google-runtime-int)
  Require(getrandom(random, sizeof(random), 0) == sizeof(random), Result::kSystemError);
  Given(id) = {};
  std::snprintf(id->bytes, sizeof(id->bytes), "nccl-%016llx%016llx", random[0], random[1]);
}

void InitRankConfig(Handle* handle, int ranks, UniqueId id, int rank,
                    const Configuration* configuration) {
  const std::string_view name(id.bytes, std::ranges::find(id.bytes, '\0'));
  Require(handle != nullptr && rank >= 0 && rank < ranks && name.starts_with("nccl-") &&
          name.find('/') == std::string_view::npos);
  // NCCL refuses two ranks on one device.
  for (const auto& [other_handle, other] : All<Communicator>()) {
    Require(other.name != name || other.context->device != CurrentContext().device,
            Result::kInvalidUsage);
  }
  *handle = Add({.name = std::string(name),
                 .ranks = ranks,
                 .rank = rank,
                 .context = &CurrentContext(),
                 .non_blocking = IsNonBlocking(configuration, false)});
}

void InitRank(Handle* handle, int ranks, UniqueId id, int rank) {
  InitRankConfig(handle, ranks, id, rank, nullptr);
}

void InitRankScalable(Handle* handle, int ranks, int rank, int, const UniqueId* ids,
                      const Configuration* configuration) {
  InitRankConfig(handle, ranks, Given(ids), rank, configuration);
}

void InitAll(Handle* handles, int ranks, const int* devices) {
  Require(handles != nullptr && ranks >= 0);
  std::vector<Context*> contexts;
  for (int rank = 0; rank < ranks; ++rank) {
    Context* context = &PrimaryContext(FindDevice(devices == nullptr ? rank : devices[rank]));
    Require(std::ranges::count(contexts, context) == 0, Result::kInvalidUsage);
    contexts.push_back(context);
  }
  UniqueId id;
  GetUniqueId(&id);
  for (int rank = 0; rank < ranks; ++rank) {
    handles[rank] = Add({.name = id.bytes,
                         .ranks = ranks,
                         .rank = rank,
                         .context = contexts[rank],
                         .non_blocking = IsNonBlocking(nullptr, false)});
  }
}

// Ranks may be in other processes, so their votes meet in a file beside the logs.
int OpenBallot(const Communicator& parent) {
  const char* directory = std::getenv(log::kLogDirectoryVariable);
  const std::string path = std::string(directory != nullptr ? directory : P_tmpdir) + "/" +
                           parent.name + "." + std::to_string(parent.splits);
  const int file = open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600);
  Require(file >= 0, Result::kSystemError);
  return file;
}

struct Ballot {
  Vote vote;
  int rank = 0;
};

// Like NCCL, it waits as long as it takes for every rank to call.
void Finish(const Split& split) {
  const Communicator& parent = split.parent;
  std::vector<Ballot> ballots(parent.ranks);
  const auto size = static_cast<ssize_t>(ballots.size() * sizeof(Ballot));
  const int file = OpenBallot(parent);
  Unlocked([&] {
    while (pread(file, ballots.data(), size, 0) < size) usleep(1000);
  });
  close(file);
  *split.result = 0;
  if (split.vote.color == kNoColor) return;
  std::erase_if(ballots,
                [&](const Ballot& ballot) { return ballot.vote.color != split.vote.color; });
  const auto rank = std::ranges::count_if(ballots, [&](const Ballot& ballot) {
    return std::pair(ballot.vote.key, ballot.rank) < std::pair(split.vote.key, parent.rank);
  });
  *split.result = Add({.name = parent.name + "." + std::to_string(parent.splits) + "." +
                               std::to_string(split.vote.color),
                       .ranks = static_cast<int>(ballots.size()),
                       .rank = static_cast<int>(rank),
                       .context = parent.context,
                       .non_blocking = parent.non_blocking});
}

void CommSplit(Handle handle, int color, int key, Handle* result,
               const Configuration* configuration) {
  auto& parent = Find<Communicator>(handle);
  Require(result != nullptr && color >= kNoColor);
  ++parent.splits;
  const Ballot ballot{{color, key}, parent.rank};
  const int file = OpenBallot(parent);
  const bool written = write(file, &ballot, sizeof(ballot)) == sizeof(ballot);
  close(file);
  Require(written, Result::kSystemError);
  Split split{parent, ballot.vote, result};
  split.parent.non_blocking = IsNonBlocking(configuration, parent.non_blocking);
  if (CurrentGroup().depth == 0) return Finish(split);
  CurrentGroup().splits.push_back(std::move(split));
}

void CommDestroy(Handle handle) { Require(handle == 0 || All<Communicator>().erase(handle) != 0); }
void CheckHandle(Handle handle) { Find<Communicator>(handle); }
void CommCount(Handle handle, int* count) { Given(count) = Find<Communicator>(handle).ranks; }
void CommUserRank(Handle handle, int* rank) { Given(rank) = Find<Communicator>(handle).rank; }

void CommCuDevice(Handle handle, int* device) {
  Given(device) = Find<Communicator>(handle).context->device->ordinal;
}

void CommGetAsyncError(Handle handle, int* error) {
  CheckHandle(handle);
  Given(error) = 0;
}

// Registration only lets NCCL take a faster path.
void CommRegister(Handle handle, const void*, Size, Handle* registration) {
  CheckHandle(handle);
  Given(registration) = NewHandle();
}

void CreatePreMulSum(int* reduction, const void*, int, int, Handle handle) {
  Given(reduction) = Find<Communicator>(handle).reductions++;
}

void DestroyReduction(int reduction, Handle handle) {
  Require(reduction >= kBuiltInReductions && reduction < Find<Communicator>(handle).reductions);
}

void GroupEnd() {
  Require(CurrentGroup().depth > 0, Result::kInvalidUsage);
  if (--CurrentGroup().depth != 0) return;
  for (const Split& split : std::exchange(CurrentGroup().splits, {})) Finish(split);
  if (std::exchange(CurrentGroup().in_progress, false)) Fail(Result::kStillInProgress);
}

const char* ErrorText(int result) {
  constexpr const char* kTexts[] = {
      "no error",       "unhandled cuda error", "unhandled system error",
      "internal error", "invalid argument",     "invalid usage",
      "remote error",   "operation in progress"};
  return result >= 0 && std::cmp_less(result, std::size(kTexts)) ? kTexts[result]
                                                                 : "unknown result code";
}

const char* LastWarning() { return ""; }

}  // namespace

int PerformCollective(api::Request& request) {
  const auto& call = std::get<api::CollectiveWork>(request.work).record;
  const auto& communicator = Find<Communicator>(call.communicator);
  Require(call.data_type < kDataTypes && std::cmp_less(call.reduce, communicator.reductions) &&
          std::cmp_less(call.peer, communicator.ranks));
  const Stream& stream = FindStream(request.to.target.handle, communicator.context);
  Require(stream.context->device == communicator.context->device, kInvalidHandle);
  Perform(request, communicator.context);
  // NCCL leaves the launch to a thread of its own, unless there is only one rank.
  if (!communicator.non_blocking || communicator.ranks == 1) return 0;
  if (CurrentGroup().depth == 0) return kInProgress;
  CurrentGroup().in_progress = true;
  return 0;
}

void DefineNccl() {
  DefinePlain("ncclGetErrorString", ErrorText);
  DefinePlain("ncclGetLastError", LastWarning);
  Define("ncclGetVersion", GetVersion);
  Define("ncclGetUniqueId", GetUniqueId);
  Define("ncclCommInitRank", InitRank);
  Define("ncclCommInitRankConfig", InitRankConfig);
  Define("ncclCommInitRankScalable", InitRankScalable);
  Define("ncclCommInitAll", InitAll);
  Define("ncclCommSplit", CommSplit);
  Define("ncclCommDestroy ncclCommAbort", CommDestroy);
  Define("ncclCommFinalize ncclCommDeregister ncclCommWindowDeregister", CheckHandle);
  Define("ncclCommCount", CommCount);
  Define("ncclCommUserRank", CommUserRank);
  Define("ncclCommCuDevice", CommCuDevice);
  Define("ncclCommGetAsyncError", CommGetAsyncError);
  Define("ncclCommRegister ncclCommWindowRegister", CommRegister);
  Define("ncclRedOpCreatePreMulSum", CreatePreMulSum);
  Define("ncclRedOpDestroy", DestroyReduction);
  Define("ncclGroupStart", [] { ++CurrentGroup().depth; });
  Define("ncclGroupEnd", GroupEnd);
  Define("ncclResetDebugInit", [] {});
}

}  // namespace racecheck::virtual_gpu
