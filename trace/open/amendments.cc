#include "trace/open/amendments.h"

#include <string_view>

#include "google/protobuf/stubs/logging.h"
#include "trace/limits.h"
#include "trace/trace.pb.h"

namespace racecheck::trace {
namespace {

bool Parse(const Field& field, google::protobuf::Message& message) {
  const google::protobuf::LogSilencer quiet;
  return message.ParseFromArray(field.payload.data(), static_cast<int>(field.payload.size()));
}

// A declaration has the same number in an Amendment as in a Trace.
bool AddAmendment(const Field& field, Amendments& amendments) {
  v1::Amendment amendment;
  if (!Parse(field, amendment) || amendment.declaration_case() == 0) return false;
  const auto* kind = v1::Amendment::descriptor()->FindFieldByNumber(amendment.declaration_case());
  amendments[{kind->number(), amendment.index()}] =
      v1::Amendment::GetReflection()->GetMessage(amendment, kind).SerializeAsString();
  return true;
}

class Amended final : public FieldSource {
 public:
  Amended(std::unique_ptr<FieldSource> source, std::shared_ptr<const Amendments> amendments)
      : source_(std::move(source)), amendments_(std::move(amendments)) {}

  bool Next(Field& field) override {
    while (source_->Next(field)) {
      if (field.number == v1::Trace::kOpFieldNumber) return true;
      const auto found = amendments_->find({field.number, field.index});
      if (field.number != v1::Trace::kAmendmentFieldNumber) {
        if (found != amendments_->end()) field.payload = found->second;
        return true;
      }
      if (found != amendments_->end()) return true;  // A bad one, for the reader to refuse.
      if (supply() != Supply::kWhole) return true;
    }
    return false;
  }

  absl::Status status() const override { return source_->status(); }
  Supply supply() const override { return source_->supply(); }
  bool ended_early() const override { return source_->ended_early(); }
  std::string Describe(uint64_t place) const override { return source_->Describe(place); }

 private:
  const std::unique_ptr<FieldSource> source_;
  const std::shared_ptr<const Amendments> amendments_;
};

}  // namespace

Amendments ReadAmendments(FieldSource& source) {
  Field field;
  v1::Header header;
  if (!source.Next(field) || field.number != v1::Trace::kHeaderFieldNumber ||
      !Parse(field, header) || !header.amended() || header.version() > kFormatVersion) {
    return {};
  }
  header.clear_amended();
  Amendments amendments = {{{field.number, 0}, header.SerializeAsString()}};
  while (source.Next(field)) {
    if (field.number == v1::Trace::kAmendmentFieldNumber && !AddAmendment(field, amendments)) {
      amendments[{field.number, field.index}] = {};
    }
  }
  return amendments;
}

std::unique_ptr<FieldSource> Amend(std::unique_ptr<FieldSource> source,
                                   std::shared_ptr<const Amendments> amendments) {
  if (amendments->empty()) return source;
  return std::make_unique<Amended>(std::move(source), std::move(amendments));
}

}  // namespace racecheck::trace
