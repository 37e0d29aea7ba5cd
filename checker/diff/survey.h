// What one reading tells about a run, and from two such surveys, the rules by which their ops line
// up. Memory follows the sites, the graph launches and each request's steps, not the ops.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "checker/rules/layer_plans.h"
#include "checker/schedule/file_reader.h"
#include "checker/schedule/pass.h"

namespace racecheck::checker::diff {

// Stands for a name in both runs. 0 is the empty one.
using Word = uint32_t;

class Words {
 public:
  Words() { Intern(""); }

  Word Intern(std::string_view text);
  // What a site lines up on: its name, or with none its innermost function.
  Word Of(const Site& site);
  const std::string& operator[](Word word) const { return texts_[word]; }

 private:
  std::deque<std::string> texts_;
  absl::flat_hash_map<absl::string_view, Word> words_;
};

// The words of one run's sites, which spares each op a lookup by name.
class SiteWords {
 public:
  SiteWords(const Catalog& catalog, Words& words) : catalog_(catalog), words_(words) {}

  Word Of(SiteId site);
  // The role of that access of an op there, which is nearly always that of the last op's.
  Word RoleOf(SiteId site, size_t access, std::string_view role);

 private:
  struct Known {
    std::optional<Word> site;
    std::vector<std::pair<std::string_view, Word>> roles;
  };

  const Catalog& catalog_;
  Words& words_;
  IdVector<SiteId, Known> known_;
};

// Unlike Abseil's hash, the same in every process.
inline uint64_t Mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 29;
}

// Whether an op computes or touches anything, as opposed to only ordering others.
bool DoesWork(const ListedOp& listed);

struct Request {
  // A step that it takes part in, and the positions that the step writes.
  struct Pass {
    uint64_t step = 0;
    uint64_t first = UINT64_MAX;
    uint64_t last = 0;
    uint64_t redone_from = UINT64_MAX;  // The lowest position that a later step writes.

    friend bool operator==(const Pass&, const Pass&) = default;
  };

  // Whether a later step computes this position again, as it does after a rejected draft.
  bool IsRedone(uint64_t step, uint64_t position) const;

  uint64_t arrival = 0;    // How many requests appear before it in the trace.
  uint64_t seat = 0;       // The most that come before it in one op.
  uint64_t seated_in = 0;  // While it is surveyed: the last op that had it.
  std::vector<Pass> passes;
};

struct SiteCount {
  uint64_t all = 0;
  uint64_t set_up = 0;  // With neither a step nor a layer.
  // The queue of them all, if there is one and none is in a graph.
  std::optional<QueueId> only_queue;
  // A hash of all that decides how they split into units and what keys those have.
  uint64_t keys = 0;
};

struct Survey {
  // Numbers the run's ops from 0 to `ops`.
  uint64_t NumberOf(OpId id) const;
  SiteCount CountOf(Word site) const;

  std::span<const trace::Input* const> inputs;
  std::vector<Process> processes;
  Catalog catalog;
  LayerPlans layer_plans;
  std::vector<std::string> missing;  // Why the trace is not complete.
  uint64_t ops = 0;
  bool has_steps = false;
  bool has_layers = false;
  bool has_roles = false;
  bool has_positions = false;
  bool has_digests = false;
  bool has_effects = false;                    // It was captured.
  absl::flat_hash_map<Word, SiteCount> sites;  // Of the ops that do work.
  absl::flat_hash_map<uint64_t, Request> requests;
  std::set<uint32_t> devices;
  std::set<std::string> plans;  // `layer_plans`, in words.

  std::vector<uint64_t> first_numbers;  // By process.
  // By process: each launch's position, and how many ops graphs have added once it has run.
  std::vector<std::vector<std::pair<uint64_t, uint64_t>>> launches;
};

// A run's ops. Its files take turns, the one at the lowest step first.
class RunReader : Observer {
 public:
  explicit RunReader(Survey& survey);

  // Valid until the next call. Null at the end, or after an error.
  const ListedOp* Next();
  absl::Status status() const { return status_; }
  const FileReader& file(size_t process) const { return files_[process]; }

 private:
  struct Turn {
    uint64_t step = 0;
    uint64_t ops = 0;
    uint32_t process = 0;

    friend auto operator<=>(const Turn&, const Turn&) = default;
  };

  void OnLayerPlan(const v1::LayerPlan& plan) override { plans_.Add(plan); }

  LayerPlans& plans_;
  std::deque<FileReader> files_;
  std::set<Turn> waiting_;
  Turn turn_;
  uint32_t left_in_turn_ = 0;
  absl::Status status_;
};

// Fails on an invalid trace. `inputs` must outlive the survey.
absl::StatusOr<Survey> TakeSurvey(std::span<const trace::Input* const> inputs, Words& words);

using RequestPairs = std::vector<std::pair<uint64_t, uint64_t>>;

struct Alignment {
  // `given` pairs requests of `a` with those of `b`; with none, they pair by id.
  Alignment(const Survey& a, const Survey& b, const RequestPairs& given);

  // A label counts only if both runs have it.
  bool by_step;
  bool by_layer;
  bool by_role;
  bool by_request;
  bool by_position;
  bool has_digests;
  // The layers are on other devices, so the runs hand different bytes over.
  bool placed_otherwise;
  // Steps hold other requests or tokens, so only a request's own rows mean the same in both.
  bool batched_otherwise = false;
  bool requests_paired_in_order = false;
  bool requests_keep_ids = true;
  // For each run, its paired requests, with their ids in the first.
  absl::flat_hash_map<uint64_t, uint64_t> requests[2];
};

}  // namespace racecheck::checker::diff
