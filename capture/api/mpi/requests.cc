#include "capture/api/mpi/requests.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "capture/api/mpi/forms.h"

namespace racecheck::mpi {
namespace {

using log::Mpi;

struct Request {
  Word handle = 0;
  Word address = 0;  // Where the program had it stored.
  std::shared_ptr<Operation> operation;
  bool is_persistent = false;
};

struct Table {
  std::mutex mutex;
  std::multimap<Word, Request> by_handle;
  std::vector<Request> abandoned;
};

// Never destroyed, for a static destructor may call MPI.
Table& TheTable() {
  static Table& table = *new Table;
  return table;
}

// Both libraries give one handle to all the sends that were over at once. Those are told apart by
// where the handle is. If the program has moved it, it stands for them all.
std::vector<Request> Find(const Library& library, Word address) {
  if (address == 0) return {};
  Table& table = TheTable();
  const std::lock_guard lock(table.mutex);
  std::vector<Request> found;
  const auto [first, last] = table.by_handle.equal_range(library.HandleAt(address));
  for (auto entry = first; entry != last; ++entry) found.push_back(entry->second);
  const auto is_elsewhere = [&](const Request& request) { return request.address != address; };
  if (!std::ranges::all_of(found, is_elsewhere)) std::erase_if(found, is_elsewhere);
  return found;
}

void Remove(const Request& request) {
  Table& table = TheTable();
  const std::lock_guard lock(table.mutex);
  const auto [first, last] = table.by_handle.equal_range(request.handle);
  const auto entry = std::find_if(
      first, last, [&](const auto& other) { return other.second.operation == request.operation; });
  if (entry != last) table.by_handle.erase(entry);
}

// The requests of a wait or a test. They are looked up first, since the call clears their handles.
class Awaited {
 public:
  Awaited(Hook& hook, int count, Word array) : hook_(hook), array_(array) {
    for (int i = 0; i < count && array != 0; ++i) {
      requests_.push_back(Find(hook.library(), array + i * hook.abi().handle_bytes));
    }
  }

  void Complete(int index, Word status, std::uint32_t flags = 0) {
    if (index < 0 || std::cmp_greater_equal(index, requests_.size())) return;
    for (const Request& request : requests_[index]) {
      request.operation->Complete(hook_.call(), status, flags);
      if (!request.is_persistent) Remove(request);
    }
    DeliverAbandoned(hook_.library());
  }

  // After an error, the requests that have ended are those whose handles were cleared.
  int Forward() {
    const int result = hook_.Forward();
    for (int i = 0; result != kSuccess && std::cmp_less(i, requests_.size()); ++i) {
      if (hook_.library().HandleAt(array_, i) == hook_.library().NullRequest()) {
        Complete(i, 0, Mpi::kFailed);
      }
    }
    return result;
  }

 private:
  Hook& hook_;
  Word array_;
  std::vector<std::vector<Request>> requests_;
};

enum class Patience : std::uint8_t { kWait, kTest };

// Where a test says whether it succeeded. A wait always does.
const int* NextFlag(Hook& hook, Patience patience) {
  static constexpr int kDone = 1;
  return patience == Patience::kTest ? At<int>(hook.Next()) : &kDone;
}

int AwaitAll(Hook& hook, int count, Patience patience) {
  Awaited awaited(hook, count, hook.Next());
  const int* done = NextFlag(hook, patience);
  const Statuses statuses(hook.abi(), hook.Next(), count);
  const int result = awaited.Forward();
  if (result != kSuccess || *done == 0) return result;
  for (int i = 0; i < count; ++i) awaited.Complete(i, statuses[i]);
  return result;
}

template <Patience kPatience>
int One(Hook& hook) {
  return AwaitAll(hook, 1, kPatience);
}

template <Patience kPatience>
int All(Hook& hook) {
  return AwaitAll(hook, hook.NextInt(), kPatience);
}

template <Patience kPatience>
int Any(Hook& hook) {
  const int count = hook.NextInt();
  Awaited awaited(hook, count, hook.Next());
  const int* index = At<int>(hook.Next());
  const int* done = NextFlag(hook, kPatience);
  const Statuses status(hook.abi(), hook.Next(), 1);
  const int result = awaited.Forward();
  if (result == kSuccess && *done != 0) awaited.Complete(*index, status[0]);
  return result;
}

int Some(Hook& hook) {
  const int count = hook.NextInt();
  Awaited awaited(hook, count, hook.Next());
  const int* done = At<int>(hook.Next());
  const int* indices = At<int>(hook.Next());
  const Statuses statuses(hook.abi(), hook.Next(), count);
  const int result = awaited.Forward();
  for (int i = 0; result == kSuccess && i < *done; ++i) awaited.Complete(indices[i], statuses[i]);
  return result;
}

// A test that takes the handle itself, and leaves it as it is.
int GetStatus(Hook& hook) {
  const Word handle = hook.Next();
  const std::vector<Request> requests = Find(hook.library(), probe::Word(&handle));
  const int* done = NextFlag(hook, Patience::kTest);
  const Statuses status(hook.abi(), hook.Next(), 1);
  const int result = hook.Forward();
  if (result != kSuccess || *done == 0) return result;
  for (const Request& request : requests) request.operation->Complete(hook.call(), status[0]);
  return result;
}

int StartEach(Hook& hook, int count) {
  const Word array = hook.Next();
  for (int i = 0; i < count; ++i) {
    for (const Request& request : Find(hook.library(), array + i * hook.abi().handle_bytes)) {
      request.operation->Start(hook.call());
    }
  }
  return hook.Forward();
}

int Start(Hook& hook) { return StartEach(hook, 1); }
int StartAll(Hook& hook) { return StartEach(hook, hook.NextInt()); }

int Cancel(Hook& hook) {
  for (const Request& request : Find(hook.library(), hook.Next())) request.operation->NoteCancel();
  return hook.Forward();
}

// An operation that uses memory of ours keeps its request, so that its end can still be found.
int Free(Hook& hook) {
  const Word address = hook.Next();
  bool is_kept = false;
  for (const Request& request : Find(hook.library(), address)) {
    Remove(request);
    if (!request.operation->is_active()) continue;
    request.operation->Complete(hook.call(), 0, Mpi::kAbandoned);
    if (!request.operation->needs_delivery()) continue;
    is_kept = true;
    const std::lock_guard lock(TheTable().mutex);
    TheTable().abandoned.push_back(request);
  }
  if (!is_kept) return hook.Forward();
  hook.library().SetHandle(address, hook.library().NullRequest());
  return kSuccess;
}

}  // namespace

void AddRequest(const Library& library, Word address, std::shared_ptr<Operation> operation,
                bool is_persistent) {
  const Word handle = library.HandleAt(address);
  Table& table = TheTable();
  const std::lock_guard lock(table.mutex);
  table.by_handle.emplace(handle, Request{handle, address, std::move(operation), is_persistent});
}

void DeliverAbandoned(const Library& library) {
  Table& table = TheTable();
  const std::lock_guard lock(table.mutex);
  std::erase_if(table.abandoned, [&](const Request& request) {
    Word handle = request.handle;
    int done = 0;
    library.Ask("PMPI_Test", &handle, &done, library.abi().status_ignore);
    if (done == 0) return false;
    request.operation->Deliver();
    if (request.is_persistent) library.Ask("PMPI_Request_free", &handle);
    return true;
  });
}

RACECHECK_MPI(MPI_Wait, One<Patience::kWait>)
RACECHECK_MPI(MPI_Test, One<Patience::kTest>)
RACECHECK_MPI(MPI_Waitall, All<Patience::kWait>)
RACECHECK_MPI(MPI_Testall, All<Patience::kTest>)
RACECHECK_MPI(MPI_Waitany, Any<Patience::kWait>)
RACECHECK_MPI(MPI_Testany, Any<Patience::kTest>)
RACECHECK_MPI(MPI_Waitsome, Some)
RACECHECK_MPI(MPI_Testsome, Some)
RACECHECK_MPI(MPI_Request_get_status, GetStatus)
RACECHECK_MPI(MPI_Start, Start)
RACECHECK_MPI(MPI_Startall, StartAll)
RACECHECK_MPI(MPI_Cancel, Cancel)
RACECHECK_MPI(MPI_Request_free, Free)

}  // namespace racecheck::mpi
