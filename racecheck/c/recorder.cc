#include "racecheck/c/recorder.h"

#include <atomic>
#include <cstdio>
#include <exception>
#include <source_location>
#include <string>
#include <string_view>
#include <type_traits>

#include "capture/recorder/recorder.h"
#include "racecheck/c/convert.h"

namespace {

namespace capture = racecheck::capture;
using capture::Recorder;
using racecheck::c::Converter;
using racecheck::c::Required;
using racecheck::c::Text;

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
struct racecheck_recorder {
  explicit racecheck_recorder(const racecheck_recorder_options& options)
      : in_memory(options.in_memory),
        on_error(options.on_error),
        context(options.context),
        recorder(Convert(options)) {}

  capture::RecorderOptions Convert(const racecheck_recorder_options& options) {
    capture::RecorderOptions converted{.path = std::string(Text(options.path)),
                                       .memory = in_memory ? &bytes : nullptr,
                                       .producer = std::string(Text(options.producer))};
    if (options.process != 0 || options.process_count != 0 || options.job != nullptr) {
      converted.place = {options.process, options.process_count, std::string(Text(options.job))};
    }
    if (options.max_pending_bytes != 0) converted.max_pending_bytes = options.max_pending_bytes;
    if (on_error != nullptr) {
      converted.on_error = [this](std::string_view message) {
        on_error(context, std::string(message).c_str());
      };
    }
    return converted;
  }

  // For what goes wrong on this side of the recorder. It allocates nothing.
  void Fail(const char* cause) {
    const char* none = nullptr;
    if (!failure.compare_exchange_strong(none, cause) || !recorder.ok()) return;
    if (on_error != nullptr) return on_error(context, cause);
    std::fprintf(stderr, "racecheck: %s; the trace is incomplete\n", cause);
  }

  const bool in_memory;
  void (*const on_error)(void*, const char*);
  void* const context;
  std::string bytes;
  std::atomic<const char*> failure = nullptr;
  Recorder recorder;
};

namespace {

// What `use` returns, or 0 if nothing is being recorded. No exception may reach C.
template <class Use>
auto With(racecheck_recorder* handle, Use use) {
  using Result = std::invoke_result_t<Use, Recorder&>;
  if (!racecheck_recorder_enabled(handle)) return Result();
  try {
    return use(handle->recorder);
  } catch (const racecheck::c::Misuse& misuse) {
    handle->Fail(misuse.cause);
  } catch (const std::exception&) {
    handle->Fail("out of memory");
  }
  return Result();
}

template <class Use>
auto IdFrom(racecheck_recorder* handle, Use use) {
  const auto id = With(handle, use);
  return static_cast<std::underlying_type_t<std::remove_const_t<decltype(id)>>>(id);
}

}  // namespace

racecheck_recorder* racecheck_recorder_new(const racecheck_recorder_options* options) {
  try {
    return new racecheck_recorder(options != nullptr ? *options : racecheck_recorder_options{});
  } catch (const std::exception&) {
    return nullptr;
  }
}

bool racecheck_recorder_enabled(const racecheck_recorder* recorder) {
  return recorder != nullptr && recorder->recorder.enabled() && recorder->failure == nullptr;
}

void racecheck_recorder_flush(racecheck_recorder* recorder) {
  With(recorder, [](Recorder& r) { r.Flush(); });
}

bool racecheck_recorder_finish(racecheck_recorder* recorder) {
  if (recorder == nullptr) return false;
  const char* failure = recorder->failure;
  try {
    if (failure != nullptr) recorder->recorder.AddGap(failure);
    return recorder->recorder.Finish() && failure == nullptr;
  } catch (const std::exception&) {
    recorder->Fail("out of memory");
    return false;
  }
}

const void* racecheck_recorder_bytes(racecheck_recorder* recorder, size_t* size) {
  if (size != nullptr) *size = 0;
  if (recorder == nullptr || size == nullptr || !recorder->in_memory) return nullptr;
  racecheck_recorder_finish(recorder);
  *size = recorder->bytes.size();
  return recorder->bytes.data();
}

void racecheck_recorder_free(racecheck_recorder* recorder) {
  racecheck_recorder_finish(recorder);
  delete recorder;
}

void racecheck_add_device(racecheck_recorder* recorder, const racecheck_device* device) {
  With(recorder, [&](Recorder& r) {
    const racecheck_device& given = Required(device);
    r.AddDevice({given.number, Text(given.name), Text(given.host), Text(given.uuid)});
  });
}

void racecheck_add_layer_plan(racecheck_recorder* recorder, const racecheck_layer_plan* plan) {
  With(recorder, [&](Recorder& r) { r.AddLayerPlan(racecheck::c::Convert(Required(plan))); });
}

void racecheck_add_gap(racecheck_recorder* recorder, const char* reason) {
  With(recorder, [&](Recorder& r) { r.AddGap(Text(reason)); });
}

racecheck_queue_id racecheck_add_queue(racecheck_recorder* recorder, const char* name,
                                       uint32_t device) {
  return IdFrom(recorder, [&](Recorder& r) { return r.AddQueue(Text(name), device); });
}

racecheck_buffer_id racecheck_add_buffer(racecheck_recorder* recorder,
                                         const racecheck_buffer* buffer) {
  return IdFrom(recorder,
                [&](Recorder& r) { return r.AddBuffer(Converter().Convert(Required(buffer))); });
}

racecheck_event_id racecheck_new_event(racecheck_recorder* recorder) {
  return IdFrom(recorder, [](Recorder& r) { return r.NewEvent(); });
}

racecheck_op_id racecheck_new_op_id(racecheck_recorder* recorder) {
  return IdFrom(recorder, [](Recorder& r) { return r.NewOpId(); });
}

racecheck_queue_id racecheck_add_thread(racecheck_recorder* recorder, const char* name) {
  return IdFrom(recorder,
                [&](Recorder& r) { return r.AddThread(Text(name), std::source_location()); });
}

void racecheck_bind_thread(racecheck_recorder* recorder, racecheck_queue_id thread) {
  With(recorder, [&](Recorder& r) { r.BindThread(capture::QueueId{thread}); });
}

racecheck_queue_id racecheck_this_thread(racecheck_recorder* recorder) {
  return IdFrom(recorder, [](Recorder& r) { return r.ThisThread(); });
}

void racecheck_record(racecheck_recorder* recorder, const racecheck_op* op) {
  With(recorder, [&](Recorder& r) { r.Record(Converter().Convert(Required(op))); });
}

racecheck_pending_id racecheck_record_pending(racecheck_recorder* recorder,
                                              const racecheck_op* op) {
  return IdFrom(recorder,
                [&](Recorder& r) { return r.RecordPending(Converter().Convert(Required(op))); });
}

void racecheck_set_digests(racecheck_recorder* recorder, racecheck_pending_id op,
                           const racecheck_optional* digests, size_t digest_count) {
  With(recorder, [&](Recorder& r) {
    r.SetDigests(capture::PendingId{op}, racecheck::c::ConvertDigests(digests, digest_count));
  });
}

racecheck_graph_id racecheck_begin_graph(racecheck_recorder* recorder, const char* name) {
  return IdFrom(recorder, [&](Recorder& r) { return r.BeginGraph(Text(name)); });
}

racecheck_op_id racecheck_record_in_graph(racecheck_recorder* recorder, racecheck_graph_id graph,
                                          const racecheck_op* op) {
  return IdFrom(recorder, [&](Recorder& r) {
    return r.RecordInGraph(capture::GraphId{graph}, Converter().Convert(Required(op)));
  });
}

void racecheck_end_graph(racecheck_recorder* recorder, racecheck_graph_id graph) {
  With(recorder, [&](Recorder& r) { r.EndGraph(capture::GraphId{graph}); });
}
