#include "kernels/proof.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstring>

#include "kernels/executor.h"

namespace racecheck::kernels {
namespace {

// A byte for each byte of memory, one allocation after another.
using Image = std::vector<uint8_t>;

// The bits of an image that says how each byte is declared.
constexpr uint8_t kRead = 1;
constexpr uint8_t kWritten = 2;
constexpr uint8_t kFlag = 4;

class Memory {
 public:
  explicit Memory(const std::vector<std::span<std::byte>>& allocations)
      : allocations_(allocations) {
    for (const std::span<std::byte> allocation : allocations) size_ += allocation.size();
  }

  Image Save() const {
    Image image(size_);
    auto* next = reinterpret_cast<std::byte*>(image.data());
    for (const std::span<std::byte> bytes : allocations_) next = std::ranges::copy(bytes, next).out;
    return image;
  }

  void Restore(const Image& image) const {
    const auto* next = reinterpret_cast<const std::byte*>(image.data());
    for (const std::span<std::byte> bytes : allocations_) {
      std::copy_n(next, bytes.size(), bytes.begin());
      next += bytes.size();
    }
  }

  // Empty if an access leaves its allocation.
  Image Uses(const std::vector<Access>& accesses) const {
    Image uses(size_);
    for (const Access& access : accesses) {
      const uint8_t use = (access.mode != Access::Mode::kWrite ? kRead : 0) |
                          (access.mode != Access::Mode::kRead ? kWritten : 0) |
                          (access.mode == Access::Mode::kFlag ? kFlag : 0);
      for (int64_t row = 0; row < access.region.rows && !access.region.empty(); ++row) {
        const std::span<uint8_t> part = PartFor(access.region.Rows(row, 1), uses);
        if (part.empty()) return {};
        for (uint8_t& byte : part) byte |= use;
      }
    }
    return uses;
  }

 private:
  std::span<uint8_t> PartFor(const Matrix& row, Image& image) const {
    size_t start = 0;
    for (const std::span<std::byte> bytes : allocations_) {
      if (bytes.data() == row.base && row.offset_bytes >= 0 &&
          row.offset_bytes + row.row_bytes() <= std::ssize(bytes)) {
        return std::span(image).subspan(start + row.offset_bytes, row.row_bytes());
      }
      start += bytes.size();
    }
    return {};
  }

  const std::vector<std::span<std::byte>>& allocations_;
  size_t size_ = 0;
};

struct Workgroup {
  int first_step = 0;
  std::vector<Step> steps;
  LocalMemory local;
};

// Some consecutive steps of each of a launch's workgroups, as a kernel of their own.
struct Excerpt {
  Declaration Declare() const { return {}; }
  int Workgroups() const { return static_cast<int>(workgroups->size()); }
  std::vector<Step> DeclareWorkgroup(int index) const { return (*workgroups)[index].steps; }
  void RunStep(int index, int step, LocalMemory& /*local*/) const {
    Workgroup& workgroup = (*workgroups)[index];
    launch->RunStep(index, workgroup.first_step + step, workgroup.local);
  }

  const Launch* launch;
  std::vector<Workgroup>* workgroups;
};

// Sets the flags that these steps await and that none of them will set.
void StandInForPartners(const std::vector<Workgroup>& workgroups) {
  for (int index = 0; index < std::ssize(workgroups); ++index) {
    for (const Step& step : workgroups[index].steps) {
      if (step.wait) *step.wait->flag.Row<int32_t>(0) = 1;
      for (int peer = 0; step.then && peer < step.then->parties; ++peer) {
        step.then->mailboxes[step.then->rank].Row<int32_t>(index)[peer] = peer != step.then->rank;
      }
    }
  }
  for (const Workgroup& workgroup : workgroups) {
    for (const Step& step : workgroup.steps) {
      if (step.post) *step.post->Row<int32_t>(0) = 0;
    }
  }
}

bool SameBits(const Workgroup& a, const Workgroup& b) {
  return std::ranges::equal(std::as_bytes(std::span(a.local)), std::as_bytes(std::span(b.local)));
}

class Prover {
 public:
  Prover(const Launch& launch, const std::vector<std::span<std::byte>>& memory)
      : launch_(launch), memory_(memory), valid_(memory_.Save()) {}
  Prover(const Prover&) = delete;
  Prover& operator=(const Prover&) = delete;
  ~Prover() { memory_.Restore(valid_); }

  std::string Disprove() {
    std::vector<Workgroup> workgroups(launch_.workgroups().value_or(0));
    for (const Phase& phase : launch_.declaration().phases) {
      for (int index = 0; index < std::ssize(workgroups); ++index) {
        TakeNextPhase(index, workgroups[index]);
      }
      std::vector<Workgroup> start = workgroups;
      std::string fault = Try(phase.accesses, workgroups).fault;
      if (fault.empty() && launch_.workgroups()) fault = DisproveSteps(phase, start);
      if (!fault.empty()) return phase.name + (": " + fault);
    }
    return "";
  }

 private:
  struct Outcome {
    std::string fault;
    int64_t idle_flags = 0;  // Declared, and left as they were.
  };

  void TakeNextPhase(int index, Workgroup& workgroup) const {
    const std::vector<Step> all = launch_.DeclareWorkgroup(index);
    workgroup.first_step += static_cast<int>(workgroup.steps.size());
    workgroup.steps.clear();
    for (const Step& step : std::span(all).subspan(workgroup.first_step)) {
      if (workgroup.steps.emplace_back(step).then) break;
    }
  }

  std::string DisproveSteps(const Phase& phase, const std::vector<Workgroup>& workgroups) {
    std::vector<Access> by_steps;
    for (size_t index = 0; index < workgroups.size(); ++index) {
      std::vector<Workgroup> alone(index + 1);
      alone[index] = workgroups[index];
      for (const Step& step : workgroups[index].steps) {
        alone[index].steps = {step};
        Outcome outcome = Try(step.accesses, alone);
        // At a barrier, a rank both sets and clears its flag in its own mailbox.
        if (outcome.fault.empty() && outcome.idle_flags != (step.then ? 1 : 0)) {
          outcome.fault = "declares a flag that it leaves alone";
        }
        if (!outcome.fault.empty()) {
          return step.name + (" of workgroup " + std::to_string(index) + " " + outcome.fault);
        }
        ++alone[index].first_step;
        by_steps.insert(by_steps.end(), step.accesses.begin(), step.accesses.end());
      }
    }
    // A phase need not declare that it reads back its own writes.
    const auto agree = [](uint8_t steps, uint8_t whole) {
      return steps == whole || (whole == kWritten && steps == (kWritten | kRead));
    };
    return std::ranges::equal(memory_.Uses(by_steps), memory_.Uses(phase.accesses), agree)
               ? ""
               : "declares other bytes than its steps do";
  }

  // Leaves the workgroups' local memory as their steps do.
  Outcome Try(const std::vector<Access>& accesses, std::vector<Workgroup>& workgroups) {
    const Image uses = memory_.Uses(accesses);
    if (uses.size() != valid_.size()) return {"declares bytes outside its memory"};
    memory_.Restore(valid_);
    StandInForPartners(workgroups);
    const Image start = memory_.Save();
    std::vector<Workgroup> twins = workgroups;
    const Image before[] = {WithNoise(start, uses, 0), WithNoise(start, uses, 0xFF)};
    const Image after[] = {Run(before[0], workgroups), Run(before[1], twins)};
    if (after[0].empty() || after[1].empty()) return {"awaits an undeclared flag"};

    bool strayed = false;
    bool differs = !std::ranges::equal(workgroups, twins, SameBits);
    int64_t idle_flags = 0;
    for (size_t i = 0; i < uses.size(); ++i) {
      const bool written = (uses[i] & kWritten) != 0;
      strayed |= !written && (after[0][i] != before[0][i] || after[1][i] != before[1][i]);
      differs |= written && after[0][i] != after[1][i];
    }
    for (size_t i = 0; i < uses.size(); ++i) {
      if ((uses[i] & kFlag) == 0) continue;
      idle_flags += std::memcmp(&before[0][i], &after[0][i], sizeof(int32_t)) == 0 ? 1 : 0;
      i += sizeof(int32_t) - 1;
    }
    if (strayed) return {"writes undeclared bytes"};
    return {differs ? "reads undeclared bytes, or leaves declared ones unwritten" : "", idle_flags};
  }

  static Image WithNoise(Image image, const Image& uses, uint8_t flip) {
    for (size_t i = 0; i < image.size(); ++i) {
      uint32_t noise = static_cast<uint32_t>(i) * 0x9E3779B1U;
      noise = (noise ^ noise >> 15) * 0x85EBCA6BU;
      image[i] = (uses[i] & kRead) != 0 ? image[i] : (noise >> 24) ^ flip;
    }
    return image;
  }

  // The memory afterwards; empty after a hang.
  Image Run(const Image& before, std::vector<Workgroup>& workgroups) const {
    memory_.Restore(before);
    Watchdog watchdog(std::chrono::milliseconds(0));
    watchdog.BeginWork();
    const Launch excerpt = launch_.workgroups() ? Launch(Excerpt{&launch_, &workgroups}) : launch_;
    return Executor(1, watchdog).Run(excerpt) ? memory_.Save() : Image();
  }

  const Launch& launch_;
  const Memory memory_;
  const Image valid_;
};

}  // namespace

std::string Disprove(const Launch& launch, const std::vector<std::span<std::byte>>& memory) {
  return Prover(launch, memory).Disprove();
}

}  // namespace racecheck::kernels
