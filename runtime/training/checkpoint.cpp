#include "runtime/training/checkpoint.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/loader/replaceable.h"
#include "runtime/training/tensor_file.h"

namespace rushlight {
namespace {

constexpr int64_t kVersion = 2;
constexpr char kFrozenKey[] = "rushlight/frozen";
constexpr char kConstantsKey[] = "rushlight/constants";
// Keeps the count of steps from overflowing.
constexpr int64_t kMaxSteps = int64_t{1} << 62;

// Their order is part of the format.
constexpr double Optimizer::* kAmounts[] = {&Optimizer::lr,       &Optimizer::weight_decay, &Optimizer::max_grad_norm,
                                            &Optimizer::momentum, &Optimizer::dampening,    &Optimizer::beta1,
                                            &Optimizer::beta2,    &Optimizer::eps};
constexpr bool Optimizer::* kFlags[] = {&Optimizer::maximize, &Optimizer::nesterov, &Optimizer::amsgrad};

Weight vector_entry(const char* name, DType dtype, size_t bytes, void* data) {
  return {name, Tensor::contiguous(dtype, {static_cast<int64_t>(bytes / element_size(dtype))}, data)};
}

Result<Bytes> find(const DataFile& file, const Weight& entry) {
  const Tensor& tensor = entry.tensor;
  return file.tensor(entry.name, {tensor.dtype(), tensor.sizes(), tensor.dim_order(), tensor.nbytes()});
}

Status read(const DataFile& file, Span<const Weight> entries) {
  for (const Weight& entry : entries) {
    RL_ASSIGN(const Bytes source, find(file, entry));
    std::copy(source.begin(), source.end(), entry.tensor.data());
  }
  return {};
}

std::vector<Weight> joined(std::vector<Weight> first, const std::vector<Weight>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

// What a checkpoint holds apart from the weights and the optimizer's slots.
struct Checkpoint::Progress {
  explicit Progress(const Trainer& trainer)
      : num_weights(static_cast<int64_t>(trainer.joint_.weights().size())),
        steps(trainer.steps_),
        kind(static_cast<int64_t>(trainer.optimizer_.kind)),
        engine(trainer.instance_.generator().engine),
        spare_normal(trainer.instance_.generator().spare_normal.value_or(NAN)) {
    for (size_t i = 0; i < std::size(kAmounts); ++i) amounts[i] = trainer.optimizer_.*kAmounts[i];
    for (size_t i = 0; i < std::size(kFlags); ++i) flags[i] = trainer.optimizer_.*kFlags[i] ? 1 : 0;
  }

  Weight version_entry() { return vector_entry("rushlight/checkpoint", DType::Int64, sizeof version, &version); }

  std::vector<Weight> entries() {
    return {version_entry(),
            vector_entry("rushlight/weights", DType::Int64, sizeof num_weights, &num_weights),
            vector_entry("rushlight/steps", DType::Int64, sizeof steps, &steps),
            vector_entry("rushlight/optimizer/kind", DType::Int64, sizeof kind, &kind),
            vector_entry("rushlight/optimizer/amounts", DType::Float64, sizeof amounts, amounts),
            vector_entry("rushlight/optimizer/flags", DType::UInt8, sizeof flags, flags),
            vector_entry("rushlight/random/engine", DType::Int32, sizeof engine, &engine),
            vector_entry("rushlight/random/spare_normal", DType::Float64, sizeof spare_normal, &spare_normal)};
  }

  Result<Optimizer> optimizer() const {
    RL_REQUIRE(kind >= 0 && kind <= static_cast<int64_t>(Optimizer::Kind::AdamW) && steps >= 0 && steps < kMaxSteps,
               InvalidExternalData, "the checkpoint is damaged: it has {} steps of optimizer {}", steps, kind);
    Optimizer saved;
    saved.kind = static_cast<Optimizer::Kind>(kind);
    for (size_t i = 0; i < std::size(kAmounts); ++i) saved.*kAmounts[i] = amounts[i];
    for (size_t i = 0; i < std::size(kFlags); ++i) saved.*kFlags[i] = flags[i] != 0;
    RL_TRY(with_context(saved.check(), "the checkpoint is damaged"));
    return saved;
  }

  int64_t version = kVersion;
  int64_t num_weights;
  int64_t steps;
  int64_t kind;
  double amounts[std::size(kAmounts)] = {};
  uint8_t flags[std::size(kFlags)] = {};
  Twister engine;
  double spare_normal;  // NaN if there is none.
};

std::vector<Weight> Checkpoint::slots(const Trainer& trainer) {
  std::vector<Weight> entries;
  const Span<const char* const> names = trainer.optimizer_.slot_names();
  for (size_t slot = 0; slot < names.size(); ++slot) {
    for (size_t i = 0; i < trainer.slots_.size(); ++i) {
      Weight& entry = entries.emplace_back(trainer.joint_.parameters[i]);
      entry.name.insert(0, std::string("rushlight/optimizer/") + names[slot] + "/");
      entry.tensor.set_data(trainer.slots_[i][slot], entry.tensor.nbytes());
    }
  }
  return entries;
}

Status Checkpoint::save(const Trainer& trainer, const char* path) {
  RL_TRY(require_whole(trainer.instance_.condition()));
  RL_TRY(with_context(trainer.check_finite(trainer.joint_.weights(), 0), "no checkpoint was written"));
  RL_TRY(check_replaceable(path, kCheckpointFile, ".ptd"));
  Progress progress(trainer);
  std::vector<Weight> entries = joined(joined(progress.entries(), trainer.joint_.weights()), slots(trainer));
  uint32_t constants = trainer.joint_.digest_constants();
  entries.push_back(vector_entry(kConstantsKey, DType::Int32, sizeof constants, &constants));
  if (const auto frozen = trainer.joint_.frozen_weights()) {
    entries.push_back(vector_entry(kFrozenKey, DType::Int32, frozen->size() * sizeof(uint32_t),
                                   const_cast<uint32_t*>(frozen->data())));
  }
  const Program& program = trainer.instance_.program();
  for (size_t i = 0; i < program.num_user_entries(); ++i) {
    const auto [key, value] = program.user_entry(i);
    if (key != "rushlight.ties") continue;
    entries.push_back(vector_entry("rushlight/ties", DType::UInt8, value.size(), const_cast<char*>(value.data())));
  }
  return write_tensor_file(path, entries);
}

Status Checkpoint::restore(Trainer& trainer, const char* path, bool weights_only) {
  const auto restore_file = [&]() -> Status {
    RL_ASSIGN(MmapLoader loader, MmapLoader::open(path));
    RL_ASSIGN(const DataFile file, DataFile::load(loader));
    return restore_from(trainer, file, weights_only);
  };
  return with_context(restore_file(), "{}", path);
}

Status Checkpoint::check_frozen_weights(const Trainer& trainer, const DataFile& file) {
  const std::optional<Span<const uint32_t>> frozen = trainer.joint_.frozen_weights();
  const bool by_name = frozen && file.has(kFrozenKey);
  const uint32_t constants = by_name ? 0 : trainer.joint_.digest_constants();
  const Span<const uint32_t> own = by_name ? *frozen : Span<const uint32_t>(&constants, 1);
  RL_ASSIGN(const Bytes saved, file.blob(by_name ? kFrozenKey : kConstantsKey));
  const Bytes expected(reinterpret_cast<const std::byte*>(own.data()), own.size() * sizeof(uint32_t));
  RL_REQUIRE(
      std::equal(saved.begin(), saved.end(), expected.begin(), expected.end()), InvalidExternalData,
      "the checkpoint belongs to other weights: it was trained beside frozen ones that differ from this program's");
  return {};
}

Status Checkpoint::restore_from(Trainer& trainer, const DataFile& file, bool weights_only) {
  Progress progress(trainer);
  const int64_t num_weights = progress.num_weights;
  const Weight version[] = {progress.version_entry()};
  RL_REQUIRE(read(file, version).ok(), InvalidExternalData, "this .ptd file is not a checkpoint");
  RL_REQUIRE(progress.version >= 1 && progress.version <= kVersion, NotSupported,
             "the checkpoint has version {}, but this release reads up to version {}", progress.version, kVersion);
  RL_TRY(read(file, progress.entries()));
  RL_REQUIRE(progress.num_weights == num_weights, InvalidExternalData,
             "the checkpoint is of another program: it has {} weights, not {}", progress.num_weights, num_weights);
  if (progress.version >= 2) RL_TRY(check_frozen_weights(trainer, file));
  // A checkpoint lacks the state that an older file gives no name, so if that is half written it starts afresh.
  StateCondition& condition = trainer.instance_.condition();
  const auto take = [&](const std::vector<Weight>& entries) -> Status {
    for (const Weight& entry : entries) RL_TRY(find(file, entry));  // Before anything changes.
    if (condition != StateCondition::Whole) {
      condition = StateCondition::HalfRun;
      if (trainer.joint_.learned()) RL_TRY(trainer.instance_.reset_state());
      condition = StateCondition::Whole;
    }
    trainer.magnitudes_ = {};
    return read(file, entries);
  };
  if (weights_only) {
    RL_TRY(take(trainer.joint_.weights()));
    for (const Weight& slot : slots(trainer)) HeapAllocator::clear({slot.tensor.data(), slot.tensor.nbytes()});
    trainer.steps_ = 0;
    return {};
  }

  RL_ASSIGN(const Optimizer saved, progress.optimizer());
  RL_REQUIRE(std::strcmp(saved.description(), trainer.optimizer_.description()) == 0, InvalidExternalData,
             "the checkpoint is of {}, but the trainer has {}: use that optimizer, or restore the weights only",
             saved.description(), trainer.optimizer_.description());
  RL_TRY(take(joined(trainer.joint_.weights(), slots(trainer))));
  trainer.optimizer_ = saved;
  trainer.steps_ = progress.steps;
  Generator generator;
  generator.engine = progress.engine;
  generator.spare_normal = std::isnan(progress.spare_normal) ? std::nullopt : std::optional(progress.spare_normal);
  trainer.instance_.resume(generator);
  return {};
}

}  // namespace rushlight
