// A process's place in a job, as its launcher has told it. It shows which parts of a job are
// missing.
#pragma once

#include <cstdint>
#include <cstdlib>

namespace racecheck::log {

struct Rank {
  std::uint32_t launcher = 0;  // An index of kLaunchers.
  std::uint32_t number = 0;
  std::uint32_t count = 0;  // 0 if it has no launcher.
};

struct Launcher {
  const char* name;
  const char* rank_variable;
  const char* count_variable;
};

// Kept logs hold these indices. One that another often starts comes before that other.
inline constexpr Launcher kLaunchers[] = {
    {"torchrun", "RANK", "WORLD_SIZE"},
    {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"mpiexec", "PMI_RANK", "PMI_SIZE"},
    {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
};

inline Rank RankFromEnvironment() {
  const auto parse = [](const char* text) {
    std::uint32_t number = 0;
    for (; *text >= '0' && *text <= '9'; ++text) number = 10 * number + (*text - '0');
    return number;
  };
  for (const Launcher& launcher : kLaunchers) {
    const char* number = std::getenv(launcher.rank_variable);
    const char* count = std::getenv(launcher.count_variable);
    if (number == nullptr || count == nullptr || parse(number) >= parse(count)) continue;
    return {static_cast<std::uint32_t>(&launcher - kLaunchers), parse(number), parse(count)};
  }
  return {};
}

}  // namespace racecheck::log
