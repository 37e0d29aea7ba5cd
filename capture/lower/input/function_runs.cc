#include "capture/lower/input/function_runs.h"

#include "capture/log/records.h"
#include "common/dcheck.h"

namespace racecheck::lower {

using log::Type;

void FunctionRuns::Foresee(const log::Record& record) {
  const Type type = record.header.type;
  const auto running = running_.find(record.header.thread);
  if (type == Type::kSynchronize) {
    waited_after_call_ |= any_called_;
  } else if (type == Type::kCapture) {
    const log::Capture::What what = record.As<log::Capture>().what;
    if (what == log::Capture::kBegin) ++open_captures_;
    if (what == log::Capture::kEnd) --open_captures_;
  } else if (type == Type::kHostFunction) {
    const auto call = record.As<log::HostFunction>();
    Function& function = functions_[call.id];
    function.call = record;
    function.repeats = call.target.how != log::Target::kStream || open_captures_ != 0;
    any_repeats_ |= function.repeats;
    any_called_ = true;
  } else if (type == Type::kHostFunctionRun && !record.As<log::HostFunctionRun>().ended) {
    const uint64_t id = record.As<log::HostFunctionRun>().id;
    begun_.push_back(Pair(id, &Function::not_begun, &Function::without_op));
    running_[record.header.thread] = begun_.back();
    any_ran_ = true;
  } else if (type == Type::kHostFunctionRun && running != running_.end()) {
    running->second->has_ended = true;
    running_.erase(running);
  } else if (type == Type::kHostAccess && running != running_.end()) {
    if (!running->second->has_op) return running->second->accesses.push_back(record);
    remarks_.Gap("a host function ran too long after its call, so its accesses were left out");
  }
}

std::shared_ptr<const FunctionRun> FunctionRuns::RunOn(uint32_t thread) {
  const std::shared_ptr<FunctionRun>& run = running_.at(thread);
  Number(*run);
  return run;
}

bool FunctionRuns::IsDecided(const log::Record& record) const {
  // Which functions a launch runs is not known here.
  if (record.header.type == Type::kGraphLaunch) return !any_repeats_;
  if (record.header.type == Type::kHostFunction) {
    const auto found = functions_.find(record.As<log::HostFunction>().id);
    if (found == functions_.end()) return true;
    const Function& function = found->second;
    return record.As<log::Target>().how != log::Target::kStream ||
           (!function.without_op.empty() && function.without_op.front()->has_ended);
  }
  if (record.header.type != Type::kHostFunctionRun) return true;
  const auto found = functions_.find(record.As<log::HostFunctionRun>().id);
  return found == functions_.end() || found->second.call.has_value();
}

std::shared_ptr<FunctionRun> FunctionRuns::Pair(uint64_t function, Runs Function::* waiting,
                                                Runs Function::* unpaired) {
  Function& state = functions_[function];
  if ((state.*waiting).empty()) {
    return (state.*unpaired).emplace_back(std::make_shared<FunctionRun>(FunctionRun{function}));
  }
  std::shared_ptr<FunctionRun> run = (state.*waiting).front();
  (state.*waiting).pop_front();
  Number(*run);
  if (!state.repeats) functions_.erase(function);
  return run;
}

void FunctionRuns::Number(FunctionRun& run) {
  const auto function = functions_.find(run.function);
  if (!run.signal.key.empty() || function == functions_.end() || !function->second.call) return;
  const log::Record& call = *function->second.call;
  const auto target = call.As<log::Target>();
  capture::Signal& last =
      last_signals_[{target.handle, target.node, call.header.thread, call.header.device}];
  if (last.key.empty()) last.key = keys_.New("host function");
  ++last.round;
  run.signal = last;
}

std::shared_ptr<const FunctionRun> FunctionRuns::NextOp(uint64_t function) {
  const auto run = Pair(function, &Function::without_op, &Function::not_begun);
  Number(*run);
  run->has_op = true;
  return run;
}

capture::Signal FunctionRuns::NextBegun() {
  DCHECK(!begun_.empty());
  const std::shared_ptr<FunctionRun> run = begun_.front();
  begun_.pop_front();
  Number(*run);
  return run->signal;
}

}  // namespace racecheck::lower
