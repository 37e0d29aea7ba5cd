#include "common/text.h"

#include <rapidjson/encodedstream.h>
#include <rapidjson/encodings.h>

#include <utility>

namespace racecheck {
namespace {

// Blocks as one of RapidJSON's byte streams.
class Bytes {
 public:
  using Ch = char;

  explicit Bytes(TextDecoder::Blocks blocks) : blocks_(std::move(blocks)), block_(blocks_()) {}

  // Padded, because RapidJSON would leave the mark in a file that has nothing else.
  const char* Peek4() {
    head_ = block_.substr(0, 4);
    head_.resize(4, ' ');
    return head_.data();
  }

  char Take() {
    if (!Fill()) return '\0';
    const char byte = block_.front();
    block_.remove_prefix(1);
    return byte;
  }

  std::string_view TakeBlock() { return Fill() ? std::exchange(block_, {}) : std::string_view(); }

  // Whether more was asked for than there is.
  bool ended() const { return ended_; }

 private:
  bool Fill() {
    if (block_.empty() && !ended_) block_ = blocks_();
    ended_ = block_.empty();
    return !ended_;
  }

  const TextDecoder::Blocks blocks_;
  std::string_view block_;
  std::string head_;
  bool ended_ = false;
};

// A string as one of RapidJSON's output streams.
struct Piece {
  using Ch = char;

  void Put(char byte) { text += byte; }

  std::string text;
};

}  // namespace

class TextDecoder::Impl {
 public:
  explicit Impl(Blocks blocks) : bytes_(std::move(blocks)), units_(bytes_) {}

  // `units_` always holds one unit ahead, which is whole unless the bytes have ended.
  std::string_view Next() {
    piece_.text.clear();
    if (units_.GetType() != rapidjson::kUTF8) {
      Transcode();
    } else if (std::exchange(has_begun_, true) || bytes_.ended()) {
      return bytes_.TakeBlock();
    } else {
      piece_.Put(static_cast<char>(units_.Peek()));
    }
    return piece_.text;
  }

  bool failed() const { return failed_; }

 private:
  void Transcode() {
    using Transcoder = rapidjson::Transcoder<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>>;
    constexpr size_t kPieceBytes = size_t{16} << 10;
    while (piece_.text.size() < kPieceBytes && !bytes_.ended() && !failed_) {
      failed_ = !Transcoder::Transcode(units_, piece_) && !bytes_.ended();
    }
  }

  Bytes bytes_;
  rapidjson::AutoUTFInputStream<unsigned, Bytes> units_;
  Piece piece_;
  bool has_begun_ = false;
  bool failed_ = false;
};

TextDecoder::TextDecoder(Blocks blocks) : impl_(std::make_unique<Impl>(std::move(blocks))) {}

TextDecoder::~TextDecoder() = default;

std::string_view TextDecoder::Next() { return impl_->Next(); }

bool TextDecoder::failed() const { return impl_->failed(); }

DecodedText DecodeText(std::string_view bytes) {
  TextDecoder decoder([&] { return std::exchange(bytes, {}); });
  DecodedText text;
  for (std::string_view piece; !(piece = decoder.Next()).empty();) text.utf8 += piece;
  text.failed = decoder.failed();
  return text;
}

}  // namespace racecheck
