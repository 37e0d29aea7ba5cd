#include "capture/api/mpi/communicator.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <map>
#include <mutex>
#include <numeric>
#include <string_view>

#include "capture/log/frame.h"

namespace racecheck::mpi {
namespace {

struct Table {
  std::mutex mutex;
  std::map<Word, std::shared_ptr<const Communicator>> by_handle;
  std::map<std::uint64_t, std::uint64_t> collectives;  // How many, by communicator's name.
};

// Never destroyed, for a static destructor may call MPI.
Table& TheTable() {
  static Table& table = *new Table;
  return table;
}

std::uint64_t Hash(std::string_view bytes, std::uint64_t seed) {
  return XXH64(bytes.data(), bytes.size(), seed);
}

// Tells apart the jobs of one run. A PMIx launcher names its job, and MPICH's made our socket.
std::uint64_t JobName() {
  if (const char* name = std::getenv("PMIX_NAMESPACE")) return Hash(name, 0);
  const char* descriptor = std::getenv("PMI_FD");
  ucred launcher = {};
  socklen_t size = sizeof launcher;
  if (descriptor != nullptr) {
    getsockopt(std::atoi(descriptor), SOL_SOCKET, SO_PEERCRED, &launcher, &size);
  }
  return launcher.pid;
}

// `group_of` is the function that gives the communicator's own group, or its remote one.
std::vector<int> WorldRanks(const Library& library, Word handle, const char* group_of) {
  Word group = library.Get<Word>(group_of, handle);
  std::vector<int> ranks(library.Get("PMPI_Group_size", group));
  std::iota(ranks.begin(), ranks.end(), 0);
  std::vector<int> world_ranks = ranks;
  // A program that uses only sessions has no world.
  if (library.Get("PMPI_Initialized") != 0) {
    Word world = library.Get<Word>("PMPI_Comm_group", library.World());
    library.Ask("PMPI_Group_translate_ranks", group, static_cast<int>(ranks.size()), ranks.data(),
                world, world_ranks.data());
    library.Ask("PMPI_Group_free", &world);
  }
  library.Ask("PMPI_Group_free", &group);
  return world_ranks;
}

Communicator Describe(const Library& library, Word handle, std::uint64_t origin) {
  static const std::uint64_t job = JobName();
  const std::vector<int> members = WorldRanks(library, handle, "PMPI_Comm_group");
  Communicator found = {.handle = handle,
                        .rank = library.Get("PMPI_Comm_rank", handle),
                        .size = static_cast<int>(members.size()),
                        .joins_two_groups = library.Get("PMPI_Comm_test_inter", handle) != 0};
  found.world_rank = members[found.rank];
  found.peers =
      found.joins_two_groups ? WorldRanks(library, handle, "PMPI_Comm_remote_group") : members;
  // Programs that were started with no launcher must not share a name.
  const bool is_alone = found.size == 1 && !found.joins_two_groups;
  const std::uint64_t seed = job + origin + (is_alone ? getpid() : 0);
  // A sum, since the two groups see each other the other way round.
  found.name = Hash(probe::BytesOf(members), seed) + Hash(probe::BytesOf(found.peers), seed);
  return found;
}

}  // namespace

std::shared_ptr<const Communicator> CommunicatorOf(const Library& library, Word handle,
                                                   std::uint64_t origin) {
  handle = library.Handle(handle);
  if (handle == 0 || handle == library.NullCommunicator()) return nullptr;
  Table& table = TheTable();
  const std::lock_guard lock(table.mutex);
  std::shared_ptr<const Communicator>& known = table.by_handle[handle];
  if (!known || origin != 0)
    known = std::make_shared<Communicator>(Describe(library, handle, origin));
  return known;
}

void ForgetCommunicator(Word handle) {
  Table& table = TheTable();
  const std::lock_guard lock(table.mutex);
  table.by_handle.erase(handle);
}

std::uint64_t NameNextCollective(const Communicator& communicator) {
  Table& table = TheTable();
  const std::lock_guard lock(table.mutex);
  const std::uint64_t number[] = {++table.collectives[communicator.name]};
  return Hash(probe::BytesOf(number), communicator.name);
}

Neighbours NeighboursOf(const Library& library, const Communicator& communicator) {
  const Word handle = communicator.handle;
  const int topology = library.Get("PMPI_Topo_test", handle);
  if (topology == kUndefined) return {};
  if (topology == library.abi().cartesian_topology) {
    const int dimensions = library.Get("PMPI_Cartdim_get", handle);
    std::vector<int> ranks;
    for (int dimension = 0; dimension < dimensions; ++dimension) {
      int below = 0;
      const int above = library.Get("PMPI_Cart_shift", handle, dimension, 1, &below);
      ranks.insert(ranks.end(), {below, above});
    }
    return {ranks, ranks};
  }
  if (topology == library.abi().graph_topology) {
    const int count = library.Get("PMPI_Graph_neighbors_count", handle, communicator.rank);
    std::vector<int> ranks(count);
    if (count > 0)
      library.Ask("PMPI_Graph_neighbors", handle, communicator.rank, count, ranks.data());
    return {ranks, ranks};
  }
  int sources = 0;
  int targets = 0;
  library.Get("PMPI_Dist_graph_neighbors_count", handle, &sources, &targets);
  // One more than is needed, since the library refuses a null array.
  Neighbours found = {std::vector<int>(sources + 1), std::vector<int>(targets + 1)};
  std::vector<int> weights(sources + targets + 1);
  library.Ask("PMPI_Dist_graph_neighbors", handle, sources, found.sources.data(), weights.data(),
              targets, found.targets.data(), weights.data());
  found.sources.pop_back();
  found.targets.pop_back();
  return found;
}

}  // namespace racecheck::mpi
