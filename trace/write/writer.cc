#include "trace/write/writer.h"

#define XXH_INLINE_ALL
#include <xxhash.h>
#include <zstd.h>

#include <protozero/pbf_writer.hpp>
#include <utility>
#include <vector>

namespace racecheck::trace {
namespace {

constexpr uint32_t kFooterField = 15;
constexpr uint32_t kFooterOpCountField = 1;
constexpr uint32_t kFooterChecksumField = 2;
constexpr int kSeedShift = 56;

constexpr size_t kDrainBytes = size_t{128} << 10;  // One zstd block.
constexpr int kZstdLevel = 1;                      // The traced program waits for it.

}  // namespace

class Writer::Compressor {
 public:
  Compressor() {
    if (context_) ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_compressionLevel, kZstdLevel);
  }

  std::error_code Compress(std::string_view bytes, Boundary boundary, const Sink& sink) {
    // With valid parameters, zstd fails only for want of memory.
    const std::error_code no_memory = std::make_error_code(std::errc::not_enough_memory);
    if (!context_) return no_memory;
    ZSTD_inBuffer in{bytes.data(), bytes.size(), 0};
    while (true) {
      ZSTD_outBuffer out{output_.data(), output_.size(), 0};
      const size_t held = ZSTD_compressStream2(context_.get(), &out, &in, Directive(boundary));
      if (ZSTD_isError(held) != 0) return no_memory;
      if (out.pos > 0) {
        if (const std::error_code error = sink({output_.data(), out.pos})) return error;
      }
      if (in.pos == in.size && (held == 0 || boundary == Boundary::kNone)) return {};
    }
  }

 private:
  static ZSTD_EndDirective Directive(Boundary boundary) {
    if (boundary == Boundary::kNone) return ZSTD_e_continue;
    return boundary == Boundary::kFlush ? ZSTD_e_flush : ZSTD_e_end;
  }

  std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context_{ZSTD_createCCtx(), &ZSTD_freeCCtx};
  std::vector<char> output_ = std::vector<char>(ZSTD_CStreamOutSize());
};

Compression CompressionFor(std::string_view path) {
  return path.ends_with(".zst") ? Compression::kZstd : Compression::kNone;
}

Writer::Writer(Sink sink, Compression compression)
    : sink_(std::move(sink)),
      compressor_(compression == Compression::kZstd ? std::make_unique<Compressor>() : nullptr) {}

Writer::~Writer() = default;

void Writer::Append(uint32_t field_number, std::string_view payload) {
  if (error_) return;
  uint64_t& count = field_number == kOpField ? op_count_ : other_counts_[field_number];
  const uint64_t seed = (uint64_t{field_number} << kSeedShift) + count++;
  checksum_ += XXH3_64bits_withSeed(payload.data(), payload.size(), seed);
  Frame(field_number, payload);
  if (pending_.size() >= kDrainBytes) (void)Drain(Boundary::kNone);
}

std::error_code Writer::Flush() { return Drain(Boundary::kFlush); }

std::error_code Writer::Finish() {
  std::string footer;
  protozero::pbf_writer fields(footer);
  fields.add_uint64(kFooterOpCountField, op_count_);
  fields.add_fixed64(kFooterChecksumField, checksum_);
  Frame(kFooterField, footer);
  return Drain(Boundary::kEnd);
}

std::error_code Writer::FinishWithoutFooter() { return Drain(Boundary::kEnd); }

void Writer::Frame(uint32_t field_number, std::string_view payload) {
  const auto wire_type = static_cast<uint64_t>(protozero::pbf_wire_type::length_delimited);
  protozero::add_varint_to_buffer(&pending_, uint64_t{field_number} << 3 | wire_type);
  protozero::add_varint_to_buffer(&pending_, payload.size());
  pending_.append(payload);
}

std::error_code Writer::Drain(Boundary boundary) {
  if (error_) return error_;
  if (compressor_) {
    error_ = compressor_->Compress(pending_, boundary, sink_);
  } else if (!pending_.empty()) {
    error_ = sink_(pending_);
  }
  pending_.clear();
  return error_;
}

}  // namespace racecheck::trace
