#include "capture/recorder/holdback.h"

#include <utility>

#include "capture/recorder/encode.h"

namespace racecheck::capture {

PendingId Holdback::AppendPending(std::string_view op, size_t access_count) {
  const PendingId id{first_id_ + held_.size()};
  Hold({trace::kOpField, std::string(op), access_count});
  return id;
}

const char* Holdback::SetDigests(PendingId id, std::span<const std::optional<uint64_t>> digests) {
  const auto number = static_cast<uint64_t>(id);
  if (number != 0 && number < first_id_) return nullptr;
  if (number == 0 || number - first_id_ >= held_.size() || !held_[number - first_id_].digests_due) {
    return "SetDigests was given no op whose digests are due";
  }
  Field& op = held_[number - first_id_];
  if (digests.size() != op.digests_due)
    return "SetDigests needs one entry for each of the op's accesses";
  held_bytes_ -= CostOf(op);
  op.payload = WithDigests(op.payload, digests);
  op.digests_due.reset();
  held_bytes_ += CostOf(op);
  Drain(max_bytes_);
  return nullptr;
}

void Holdback::Flush() {
  if (!held_.empty()) held_.back().is_flushed = true;
  (void)writer_.Flush();  // The writer keeps any error.
}

void Holdback::GiveUpAll() { Drain(0); }

void Holdback::Hold(Field field) {
  held_bytes_ += CostOf(field);
  held_.push_back(std::move(field));
  Drain(max_bytes_);
}

void Holdback::Drain(size_t max_bytes) {
  bool flushes = false;
  while (!held_.empty() && (!held_.front().digests_due || held_bytes_ > max_bytes)) {
    const Field& field = held_.front();
    writer_.Append(field.number, field.payload);
    given_up_count_ += field.digests_due.has_value();
    flushes |= field.is_flushed;
    held_bytes_ -= CostOf(field);
    held_.pop_front();
    ++first_id_;
  }
  if (flushes) (void)writer_.Flush();
}

}  // namespace racecheck::capture
