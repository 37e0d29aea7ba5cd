// A tokenizer.json, and text through it.
#include "runtime/text/tokenizer.h"

#include "tests/fuzz/fuzz.h"

namespace racecheck::fuzz {

bool Fuzz(std::string_view input) {
  const auto file = runtime::Json::Parse(input);
  if (!file.ok()) return false;
  const auto tokenizer = runtime::Tokenizer::Parse(*file);
  if (!tokenizer.ok()) return false;
  for (const std::string_view text :
       {std::string_view("It's 12345,\r\n  caf\xc3\xa9 <|im_end|> \xe4\xb8\x96\xe7\x95\x8c "),
        input.substr(input.size() / 2, 256)}) {
    const auto tokens = tokenizer->Encode(text);
    if (!tokens.ok()) continue;
    for (const int32_t token : *tokens) {
      Require(token >= 0, "a token is not negative");
      tokenizer->Decode(token);
    }
  }
  return true;
}

}  // namespace racecheck::fuzz
