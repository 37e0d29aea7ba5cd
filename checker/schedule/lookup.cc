#include "checker/schedule/lookup.h"

#include <utility>

#include "checker/schedule/pass.h"
#include "common/status.h"

namespace racecheck::checker {
namespace {

template <class Key, class Value>
class Lookup : public Observer {
 public:
  using Entry = std::pair<Key, const Value&> (*)(const Task& task, const Time& time);

  Lookup(const std::set<Key>* wanted, Entry entry) : wanted_(*wanted), entry_(entry) {}

  static absl::StatusOr<std::map<Key, Value>> Run(Job& job, const std::set<Key>& wanted,
                                                  Entry entry) {
    ASSIGN_OR_RETURN(auto observed, ReadWith<Lookup>(job, &wanted, entry));
    return std::move(observed.observer->found_);
  }

  void OnStep(const Step& step, Order& order) override {
    if (step.task == nullptr) return;
    const Time time = order.time();
    const auto [key, value] = entry_(*step.task, time);
    if (wanted_.contains(key)) found_.emplace(key, value);
  }

  bool wants_every_edge() const override { return false; }
  bool satisfied() const override { return found_.size() == wanted_.size(); }

 private:
  const std::set<Key>& wanted_;
  Entry entry_;
  std::map<Key, Value> found_;
};

}  // namespace

absl::StatusOr<std::map<Time, Task>> TasksAt(Job& job, const std::set<Time>& times) {
  return Lookup<Time, Task>::Run(job, times, [](const Task& task, const Time& time) {
    return std::pair<Time, const Task&>(time, task);
  });
}

absl::StatusOr<std::map<OpId, Time>> TimesOf(Job& job, const std::set<OpId>& ops) {
  return Lookup<OpId, Time>::Run(job, ops, [](const Task& task, const Time& time) {
    return std::pair<OpId, const Time&>(task.op.id, time);
  });
}

}  // namespace racecheck::checker
