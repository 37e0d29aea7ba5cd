// What the tests of computed results share. They run with RACECHECK_EXECUTE=auto.
#pragma once

#include <random>
#include <set>
#include <vector>

#include "capture/log/execution_records.h"
#include "tests/virtual/fixture.h"

namespace racecheck::virtual_gpu {

class Computing : public VirtualCuda {
 protected:
  using Floats = std::vector<float>;

  // Small whole numbers, so that sums are exact in any order.
  template <typename T = float>
  std::vector<T> Random(std::size_t count, int least = -4, int most = 4) {
    std::vector<T> values(count);
    for (T& value : values) value = least + static_cast<int>(random_() % (most - least + 1));
    return values;
  }

  template <typename T>
  static T* Put(const std::vector<T>& values) {
    T* memory = OnDevice<T>(values.size());
    OK(cudaMemcpy(static_cast<void*>(memory), static_cast<const void*>(values.data()),
                  values.size() * sizeof(T), cudaMemcpyHostToDevice));
    return memory;
  }

  template <typename T>
  static std::vector<T> Get(const T* memory, std::size_t count) {
    std::vector<T> values(count);
    OK(cudaMemcpy(values.data(), memory, count * sizeof(T), cudaMemcpyDeviceToHost));
    return values;
  }

  // Small transfers have one too, which is left out.
  std::vector<int> Outcomes() const {
    std::set<uint32_t> transfers;
    for (const auto& copy : All<log::Copy>()) transfers.insert(copy.target.id);
    for (const auto& fill : All<log::Fill>()) transfers.insert(fill.target.id);
    std::vector<int> outcomes;
    for (const auto& run : All<log::Execution>()) {
      if (!transfers.contains(run.work)) outcomes.push_back(run.outcome);
    }
    return outcomes;
  }

  log::Execution::Outcome LastOutcome() const { return Last<log::Execution>().outcome; }

 private:
  std::mt19937 random_;
};

}  // namespace racecheck::virtual_gpu
