#include "capture/recorder/launcher.h"

#include <charconv>
#include <cstdlib>

namespace racecheck::capture {
namespace {

std::optional<uint32_t> ParseNumber(std::string_view text) {
  uint32_t number = 0;
  const char* const end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, number);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return number;
}

std::optional<JobPlace> Place(std::string_view rank, std::string_view size, std::string_view job) {
  const std::optional<uint32_t> process = ParseNumber(rank);
  const std::optional<uint32_t> count = ParseNumber(size);
  if (!process || !count || *process >= *count) return std::nullopt;
  return JobPlace{*process, *count, std::string(job)};
}

std::optional<JobPlace> Torchrun(const Environment& env) {
  const std::string_view run = env("TORCHELASTIC_RUN_ID");
  if (run.empty()) return std::nullopt;
  // Every run without --rdzv-id is called "none", which tells no two of them apart.
  return Place(env("RANK"), env("WORLD_SIZE"), run == "none" ? "" : run);
}

std::optional<JobPlace> OpenMpi(const Environment& env) {
  return Place(env("OMPI_COMM_WORLD_RANK"), env("OMPI_COMM_WORLD_SIZE"), env("PMIX_NAMESPACE"));
}

std::optional<JobPlace> Pmi(const Environment& env) {
  return Place(env("PMI_RANK"), env("PMI_SIZE"), env("PMI_JOBID"));
}

// PMIx exports no size. Where srun is its server, Slurm's own variables have one.
std::optional<JobPlace> Pmix(const Environment& env) {
  const std::optional<uint32_t> rank = ParseNumber(env("PMIX_RANK"));
  const std::string_view job = env("PMIX_NAMESPACE");
  if (!rank || job.starts_with("slurm.pmix.")) return std::nullopt;
  return JobPlace{*rank, 0, std::string(job)};
}

// A batch script has SLURM_PROCID and SLURM_NTASKS too, but is one process and no step.
std::optional<JobPlace> Srun(const Environment& env) {
  return Place(env("SLURM_PROCID"), env("SLURM_STEP_NUM_TASKS"),
               std::string(env("SLURM_JOB_ID")).append(".").append(env("SLURM_STEP_ID")));
}

// What torch.distributed reads, as other launchers set it.
std::optional<JobPlace> RankAndWorldSize(const Environment& env) {
  return Place(env("RANK"), env("WORLD_SIZE"), "");
}

}  // namespace

std::string_view ProcessEnvironment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

JobPlace PlaceFromLauncher(const Environment& environment) {
  // Launchers nest, as when srun starts one torchrun on each node, so the innermost comes first.
  for (const auto launcher : {Torchrun, OpenMpi, Pmi, Pmix, Srun, RankAndWorldSize}) {
    if (const std::optional<JobPlace> place = launcher(environment)) return *place;
  }
  return {};
}

std::optional<std::string> ExpandPath(std::string_view pattern, int64_t pid, uint32_t rank) {
  std::string path;
  while (!pattern.empty()) {
    if (pattern.front() != '%') {
      path += pattern.front();
      pattern.remove_prefix(1);
      continue;
    }
    if (pattern.starts_with("%p")) {
      path += std::to_string(pid);
    } else if (pattern.starts_with("%r")) {
      path += std::to_string(rank);
    } else if (pattern.starts_with("%%")) {
      path += '%';
    } else {
      return std::nullopt;
    }
    pattern.remove_prefix(2);
  }
  return path;
}

}  // namespace racecheck::capture
