#include "runtime/generation/description.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>

namespace rushlight::generation {
namespace {

// Its parser and its destructor don't recurse, but copying does, so values go by reference.
using Json = nlohmann::json;

constexpr std::string_view kKey = "rushlight.text";
// Parsing can take a hundred times the text's memory.
constexpr size_t kMostBytes = 8 << 20;

// Each of these says whether the value has the target's type. A number too large for it becomes the largest.
bool read(const Json& value, double& target) {
  if (value.is_number()) target = value.get<double>();
  if (value.is_boolean()) target = value.get<bool>() ? 1 : 0;  // Python takes it for a number.
  return value.is_number() || value.is_boolean();
}

bool read(const Json& value, float& target) {
  double number = 0;
  if (!read(value, number)) return false;
  target = static_cast<float>(number);
  return true;
}

bool read(const Json& value, Token& target) {
  double number = 0;
  if (!read(value, number) || number != std::floor(number)) return false;
  target = static_cast<Token>(std::clamp<double>(number, INT32_MIN, INT32_MAX));
  return true;
}

bool read(const Json& value, size_t& target) {
  Token count = 0;
  if (!read(value, count) || count < 0) return false;
  target = count;
  return true;
}

bool read(const Json& value, bool& target) {
  if (value.is_boolean()) target = value.get<bool>();
  return value.is_boolean();
}

template <class Enum>
bool read_name(const Json& value, Enum& target, std::initializer_list<std::string_view> names) {
  if (!value.is_string()) return false;
  const auto found = std::find(names.begin(), names.end(), value.get_ref<const std::string&>());
  target = static_cast<Enum>(found - names.begin());
  return found != names.end();
}

bool read(const Json& value, CacheKind& target) {
  return read_name(value, target, {"positions", "recurrent", "pages"});
}

bool read(const Json& value, RopeRule& target) { return read_name(value, target, {"fixed", "stretches", "switches"}); }

template <class T>
bool read(const Json& value, std::optional<T>& target) {
  return read(value, target.emplace());
}

bool read(const Json& value, std::pair<std::vector<Token>, float>& target);

template <class T>
bool read(const Json& value, std::vector<T>& target) {
  return value.is_array() &&
         std::all_of(value.begin(), value.end(), [&](const Json& item) { return read(item, target.emplace_back()); });
}

bool read(const Json& value, std::pair<std::vector<Token>, float>& target) {
  return value.is_array() && value.size() == 2 && read(value[0], target.first) && read(value[1], target.second);
}

// Takes fields out of an object, and remembers the first failure. A null counts as absent.
class Fields {
 public:
  explicit Fields(Json& object) : object_(object) {}

  template <class T>
  void take(const char* name, T& target) {
    const auto found = object_.find(name);
    if (found == object_.end() || !status_.ok()) return;
    if (!found->is_null() && !read(*found, target)) {
      status_ = fail(Error::InvalidProgram, "{} has a value that it can't have", name);
    }
    object_.erase(found);
  }

  Status status() const { return status_; }

 private:
  Json& object_;
  Status status_;
};

Status read_settings(Json& settings, Sampling& sampling) {
  RL_REQUIRE(settings.is_object(), InvalidProgram, "generation is not an object");
  Fields fields(settings);
  fields.take("temperature", sampling.temperature);
  fields.take("top_k", sampling.top_k);
  fields.take("top_p", sampling.top_p);
  fields.take("min_p", sampling.min_p);
  fields.take("repetition_penalty", sampling.repetition_penalty);
  fields.take("no_repeat_ngram_size", sampling.no_repeat_ngram_size);
  fields.take("sequence_bias", sampling.sequence_bias);
  fields.take("bad_words_ids", sampling.bad_words_ids);
  fields.take("suppress_tokens", sampling.suppress_tokens);
  fields.take("begin_suppress_tokens", sampling.begin_suppress_tokens);
  fields.take("forced_bos_token_id", sampling.forced_bos_token_id);
  if (settings["forced_eos_token_id"].is_number()) {
    fields.take("forced_eos_token_id", sampling.forced_eos_token_id.emplace_back());
  } else {
    fields.take("forced_eos_token_id", sampling.forced_eos_token_id);
  }
  fields.take("min_length", sampling.min_length);
  fields.take("min_new_tokens", sampling.min_new_tokens);
  fields.take("max_length", sampling.max_length);
  fields.take("max_new_tokens", sampling.max_new_tokens);
  RL_TRY(fields);
  settings.erase("stop_strings");  // They are for whoever has the tokenizer.
  RL_REQUIRE(settings.empty(), InvalidProgram, "there is no setting called {}",
             std::string_view(settings.begin().key()));
  return check_sampling(sampling);
}

Status read_record(std::string_view text, Description& description) {
  RL_REQUIRE(text.size() <= kMostBytes, InvalidProgram, "it has {} bytes, and may have {}", text.size(), kMostBytes);
  // Python writes an infinite bias as a word that JSON lacks. No string that is read here holds that word.
  std::string standard(text);
  for (size_t at = 0; (at = standard.find("Infinity", at)) != std::string::npos;) standard.replace(at, 8, "1.00e300");
  Json record = Json::parse(standard, nullptr, /*allow_exceptions=*/false);
  RL_REQUIRE(record.is_object(), InvalidProgram, "it is not a JSON object");
  for (const char* name : {"context", "chunk", "stop_tokens"}) {
    RL_REQUIRE(!record[name].is_null(), InvalidProgram, "it has no {}", name);
  }
  Fields fields(record);
  fields.take("context", description.context);
  fields.take("chunk", description.chunk);
  fields.take("vocabulary", description.vocabulary);
  fields.take("cache", description.cache);
  fields.take("rounds_cache", description.rounds_cache);
  fields.take("rope_rule", description.rope_rule);
  fields.take("rope_threshold", description.rope_threshold);
  fields.take("stop_tokens", description.stop_tokens);
  fields.take("decoder_start", description.decoder_start);
  RL_TRY(fields);
  RL_REQUIRE(description.context > 0 && description.chunk > 0, InvalidProgram, "context or chunk is 0");
  return record.contains("generation") ? read_settings(record["generation"], description.sampling) : Status();
}

}  // namespace

Result<Description> parse_description(std::string_view json) {
  Description description;
  const Status status = read_record(json, description);
  if (status.ok()) return description;
  const std::string cause = status.message();  // The next failure overwrites it.
  return fail(Error::InvalidProgram, "the file's {} entry is damaged: {}", kKey, std::string_view(cause));
}

Result<Description> read_description(const Program& program) {
  for (size_t i = 0; i < program.num_user_entries(); ++i) {
    if (const auto [key, value] = program.user_entry(i); key == kKey) return parse_description(value);
  }
  return fail(Error::InvalidProgram,
              "the file is not of a language model: make one with `rushlight export NAME_OR_FOLDER`");
}

}  // namespace rushlight::generation
