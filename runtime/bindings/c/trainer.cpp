#include "runtime/training/trainer.h"

#include <cmath>

#include "runtime/bindings/c/module.h"
#include "runtime/bindings/c/run.h"
#include "runtime/training/checkpoint.h"

struct rushlight_trainer {
  rushlight_module module;
  std::unique_ptr<rushlight::Trainer> trainer;
};

namespace rushlight::c {
namespace {

static_assert(RUSHLIGHT_NOT_FINITE == static_cast<int>(Error::NotFinite));

Result<Optimizer> read_optimizer(const rushlight_optimizer* optimizer) {
  RL_NOT_NULL(optimizer);
  RL_REQUIRE(optimizer->size == sizeof *optimizer, InvalidArgument,
             "the optimizer must start from RUSHLIGHT_DEFAULT_SGD or _ADAMW, of a header no newer than this library");
  RL_REQUIRE(optimizer->kind == RUSHLIGHT_SGD || optimizer->kind == RUSHLIGHT_ADAMW, InvalidArgument,
             "{} is not a rushlight_optimizer_kind", optimizer->kind);
  return Optimizer{optimizer->kind == RUSHLIGHT_SGD ? Optimizer::Kind::Sgd : Optimizer::Kind::AdamW,
                   optimizer->lr,
                   optimizer->weight_decay,
                   optimizer->maximize != 0,
                   optimizer->max_grad_norm == 0 ? INFINITY : optimizer->max_grad_norm,
                   optimizer->momentum,
                   optimizer->dampening,
                   optimizer->nesterov != 0,
                   optimizer->beta1,
                   optimizer->beta2,
                   optimizer->eps,
                   optimizer->amsgrad != 0};
}

Status create(rushlight_module* module, const rushlight_optimizer* given, rushlight_trainer** trainer) {
  RL_NOT_NULL(trainer);
  *trainer = nullptr;
  RL_NOT_NULL(module);
  RL_ASSIGN(const Optimizer optimizer, read_optimizer(given));
  Deadline never(INFINITY);
  RL_ASSIGN(const Turn turn, Turn::take(*module->instance, never));
  RL_ASSIGN(std::unique_ptr<Trainer> made, Trainer::create(*module->instance, "forward", optimizer));
  *trainer = new rushlight_trainer{*module, std::move(made)};
  return {};
}

// Calls `use` with the trainer, once it is this thread's turn.
template <class Use>
rushlight_status with_trainer(rushlight_trainer* trainer, const Use& use, Deadline deadline = Deadline(INFINITY)) {
  return to_c([&]() -> Status {
    RL_NOT_NULL(trainer);
    RL_ASSIGN(const Turn turn, Turn::take(*trainer->module.instance, deadline));
    return use(*trainer->trainer);
  }());
}

}  // namespace
}  // namespace rushlight::c

using namespace rushlight;

rushlight_status rushlight_trainer_create(rushlight_module* module, const rushlight_optimizer* optimizer,
                                          rushlight_trainer** trainer) {
  return c::to_c(c::create(module, optimizer, trainer));
}

void rushlight_trainer_free(rushlight_trainer* trainer) { delete trainer; }

rushlight_status rushlight_trainer_step(rushlight_trainer* trainer, const rushlight_value* inputs, size_t num_inputs,
                                        double timeout, double* loss) {
  Deadline deadline(timeout > 0 ? timeout : INFINITY);
  const auto step = [&](Trainer& own) -> Status {
    RL_REQUIRE(timeout >= 0, InvalidArgument, "expected a timeout of at least 0 seconds, got {}", timeout);
    RL_NOT_NULL(loss);
    RL_ASSIGN(*loss, own.step([&] { return c::run(*own.joint().method, {inputs, num_inputs}, &deadline); }));
    return c::write_back(*own.joint().method, {inputs, num_inputs});
  };
  return c::with_trainer(trainer, step, deadline);
}

rushlight_status rushlight_trainer_set_lr(rushlight_trainer* trainer, double lr) {
  return c::with_trainer(trainer, [&](Trainer& own) { return own.set_lr(lr); });
}

rushlight_status rushlight_trainer_progress(rushlight_trainer* trainer, int64_t* steps, double* lr, double* grad_norm) {
  return c::with_trainer(trainer, [&](const Trainer& own) {
    if (steps != nullptr) *steps = own.steps();
    if (lr != nullptr) *lr = own.optimizer().lr;
    if (grad_norm != nullptr) *grad_norm = own.gradient_norm();
    return Status();
  });
}

rushlight_status rushlight_trainer_save(rushlight_trainer* trainer, const char* path) {
  return c::with_trainer(trainer, [&](const Trainer& own) -> Status {
    RL_NOT_NULL(path);
    return Checkpoint::save(own, path);
  });
}

rushlight_status rushlight_trainer_restore(rushlight_trainer* trainer, const char* path, int weights_only) {
  return c::with_trainer(trainer, [&](Trainer& own) -> Status {
    RL_NOT_NULL(path);
    return Checkpoint::restore(own, path, weights_only != 0);
  });
}
