#include "capture/recorder/recorder.h"

#include <unistd.h>

#include <atomic>
#include <mutex>
#include <tuple>
#include <utility>

#include "capture/recorder/fork_guard.h"
#include "capture/recorder/launcher.h"
#include "capture/recorder/trace_builder.h"
#include "capture/recorder/trace_file.h"
#include "trace/write/sink.h"
#include "trace/write/writer.h"

namespace racecheck::capture {
namespace {

// Not through stdio: standard error may be on the same full disk or closed pipe as the trace.
void PrintError(std::string_view message) {
  (void)trace::DescriptorSink(STDERR_FILENO)("racecheck: " + std::string(message) + "\n");
}

}  // namespace

// Owns the output, and lets one thread at a time at the builder until recording ends.
class Recorder::Impl {
 public:
  explicit Impl(RecorderOptions options)
      : on_error_(options.on_error ? std::move(options.on_error) : PrintError) {
    JobPlace place = options.place.value_or(JobPlace{});
    if (options.memory != nullptr) {
      name_ = "trace in memory";
      options.memory->clear();
      writer_.emplace(trace::StringSink(*options.memory));
    } else {
      if (!options.place) place = PlaceFromLauncher(ProcessEnvironment);
      if (!OpenFile(options.path, place.process)) return;
      writer_.emplace(trace::DescriptorSink(file_.descriptor()), trace::CompressionFor(name_));
    }
    builder_.emplace(*writer_, options.producer, place, options.max_pending_bytes);
    CheckWrite(writer_->error());
  }

  bool opened() const { return writer_.has_value(); }
  bool ok() const { return ok_; }
  bool in_forked_child() const { return fork_guard_.in_child(); }

  template <typename Use>
  void WithBuilder(Use use) {
    if (in_forked_child()) {
      fork_guard_.MarkUsedByChild();
      Fail("a forked child cannot use its parent's recorder; make a new one there");
      return;
    }
    const std::lock_guard lock(mutex_);
    if (!builder_ || !ok_) return;
    use(*builder_);
    CheckWrite(writer_->error());
  }

  void Flush() {
    if (!in_forked_child()) WithBuilder([](TraceBuilder& builder) { builder.Flush(); });
  }

  void Finish() {
    if (in_forked_child()) return;
    const std::lock_guard lock(mutex_);
    if (!builder_) return;
    if (fork_guard_.used_by_child()) builder_->AddGap("a forked child's ops were not recorded");
    builder_->Finish();
    builder_.reset();
    CheckWrite(ok_ ? writer_->Finish() : writer_->FinishWithoutFooter());
    CheckWrite(file_.Close());
  }

  void Fail(std::string_view cause) {
    if (ok_.exchange(false)) on_error_(name_ + ": " + std::string(cause));
  }

 private:
  bool OpenFile(const std::string& pattern, uint32_t rank) {
    const std::optional<std::string> path = ExpandPath(pattern, getpid(), rank);
    name_ = path.value_or(pattern);
    if (!path) {
      Fail("in a trace's path, % must start %p (process id), %r (rank) or %%");
    } else if (const std::error_code error = file_.Open(*path)) {
      Fail(error == std::errc::operation_would_block
               ? "another recorder is writing this file; put %r (rank) or %p (process id) in the "
                 "path"
               : "cannot create the trace: " + error.message());
    }
    return ok_;
  }

  void CheckWrite(std::error_code error) {
    if (error) Fail("cannot write: " + error.message() + "; the trace is incomplete");
  }

  const std::function<void(std::string_view)> on_error_;
  std::string name_;
  ForkGuard fork_guard_;
  std::atomic<bool> ok_ = true;

  std::mutex mutex_;  // Guards the rest.
  TraceFile file_;
  std::optional<trace::Writer> writer_;
  std::optional<TraceBuilder> builder_;  // Empty once finished.
};

Recorder::Recorder() = default;

Recorder::Recorder(RecorderOptions options) {
  if (options.path.empty()) options.path = ProcessEnvironment("RACECHECK_TRACE");
  if (options.path.empty() && options.memory == nullptr) return;
  impl_ = std::make_unique<Impl>(std::move(options));
  open_failed_ = !impl_->opened();
  if (open_failed_) impl_.reset();
}

Recorder::~Recorder() {
  Finish();
  // Another thread may have been halfway through changing it at the fork.
  if (impl_ && impl_->in_forked_child()) std::ignore = impl_.release();
}

bool Recorder::ok() const { return impl_ ? impl_->ok() : !open_failed_; }

template <typename Use>
auto Recorder::WithBuilder(Use use) {
  using Result = std::invoke_result_t<Use, TraceBuilder&>;
  if constexpr (std::is_void_v<Result>) {
    if (impl_) impl_->WithBuilder(use);
  } else {
    Result result{};
    if (impl_) impl_->WithBuilder([&](TraceBuilder& builder) { result = use(builder); });
    return result;
  }
}

void Recorder::AddDevice(const Device& device) {
  WithBuilder([&](TraceBuilder& builder) { builder.AddDevice(device); });
}

void Recorder::AddLayerPlan(const LayerPlan& plan) {
  WithBuilder([&](TraceBuilder& builder) { builder.AddLayerPlan(plan); });
}

void Recorder::AddGap(std::string_view reason) {
  WithBuilder([&](TraceBuilder& builder) { builder.AddGap(reason); });
}

QueueId Recorder::AddQueue(std::string_view name, uint32_t device) {
  return WithBuilder([&](TraceBuilder& builder) { return builder.AddQueue(name, device); });
}

BufferId Recorder::AddBuffer(const Buffer& buffer) {
  return WithBuilder([&](TraceBuilder& builder) { return builder.AddBuffer(buffer); });
}

EventId Recorder::NewEvent() {
  return WithBuilder([](TraceBuilder& builder) { return builder.NewEvent(); });
}

OpId Recorder::NewOpId() {
  return WithBuilder([](TraceBuilder& builder) { return builder.NewOpId(); });
}

QueueId Recorder::AddThread(std::string_view name, std::source_location where) {
  return WithBuilder(
      [&](TraceBuilder& builder) { return builder.AddThread(name, builder.ThisThread(), where); });
}

void Recorder::BindThread(QueueId thread) {
  WithBuilder([&](TraceBuilder& builder) {
    if (!builder.BindThread(thread)) impl_->Fail("BindThread was given no host queue");
  });
}

QueueId Recorder::ThisThread() {
  return WithBuilder([](TraceBuilder& builder) { return builder.ThisThread(); });
}

void Recorder::Append(const Op& op) {
  WithBuilder([&](TraceBuilder& builder) { builder.Record(op); });
}

PendingId Recorder::RecordPending(const Op& op) {
  return WithBuilder([&](TraceBuilder& builder) { return builder.RecordPending(op); });
}

void Recorder::SetDigests(PendingId op, std::span<const std::optional<uint64_t>> digests) {
  WithBuilder([&](TraceBuilder& builder) {
    if (const char* mistake = builder.SetDigests(op, digests)) impl_->Fail(mistake);
  });
}

GraphId Recorder::BeginGraph(std::string_view name) {
  return WithBuilder([&](TraceBuilder& builder) { return builder.BeginGraph(name); });
}

OpId Recorder::RecordInGraph(GraphId graph, const Op& op) {
  return WithBuilder([&](TraceBuilder& builder) {
    const std::optional<OpId> id = builder.RecordInGraph(graph, op);
    if (!id) impl_->Fail("RecordInGraph was given no open graph");
    return id.value_or(OpId{});
  });
}

void Recorder::EndGraph(GraphId graph) {
  WithBuilder([&](TraceBuilder& builder) {
    if (!builder.EndGraph(graph)) impl_->Fail("EndGraph was given no open graph");
  });
}

void Recorder::Flush() {
  if (impl_) impl_->Flush();
}

bool Recorder::Finish() {
  if (impl_) impl_->Finish();
  return ok();
}

}  // namespace racecheck::capture
