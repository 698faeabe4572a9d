#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "runtime/generation/sampler.h"
#include "runtime/loader/program.h"

namespace rushlight::generation {

// What a model remembers of a sequence.
enum class CacheKind : uint8_t {
  Positions,  // Buffers with a row for each position, so a run may start again at any earlier one.
  Recurrent,  // Buffers that sum up all tokens so far, so a run must start where the last one ended.
  Pages,      // Keys and values that only `rushlight::cached_attention` reads, so sequences can share a run.
};

// What becomes of RoPE's frequencies once a sequence is longer than `rope_threshold`.
enum class RopeRule : uint8_t {
  Fixed,
  Stretches,  // Those of each new token follow the length so far. A prompt's tokens all have the prompt's.
  Switches,   // Every token, the earlier ones too, has another set.
};

// What a language model's file says of itself.
struct Description {
  size_t context = 1;     // The most tokens in a sequence.
  size_t chunk = 1;       // The most tokens in a run.
  size_t vocabulary = 0;  // How many ids the model takes; 0 if the file does not say.
  CacheKind cache = CacheKind::Positions;
  bool rounds_cache = false;  // Whether pages may have 16 bits.
  RopeRule rope_rule = RopeRule::Fixed;
  size_t rope_threshold = 0;
  std::vector<Token> stop_tokens;
  // What the answer of a model with an encoder starts from. Empty for any other model.
  std::vector<Token> decoder_start;
  Sampling sampling;  // The model's own settings.
};

// From the metadata entry `rushlight.text`.
Result<Description> read_description(const Program& program);
// From that entry's text.
Result<Description> parse_description(std::string_view json);

}  // namespace rushlight::generation
