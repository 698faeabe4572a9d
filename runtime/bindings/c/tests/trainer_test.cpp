// Training through the C API and its C++ wrapper.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>

#include "runtime/api/rushlight.hpp"

namespace {

using rushlight::Module;
using rushlight::Trainer;
using rushlight::Value;

const std::vector<float> kInput = {0.5, -1, 2};
const std::vector<float> kLabel = {1, 0, 0};
const std::vector<Value> kBatch = {{kInput, {3}}, {kLabel, {3}}};

Module load() { return Module(std::getenv("SIMPLE_TRAIN")); }

TEST(Trainer, MovesTheModulesWeightsAgainstTheGradient) {
  Module module = load();
  // The loss, two gradients and two parameters.
  const std::vector<Value> before = module.run("forward", kBatch);
  rushlight::SGD sgd(0.5);
  sgd.weight_decay = 0.25;
  EXPECT_EQ(Trainer(module, sgd).step(kBatch), *before[0].data<float>());
  const std::vector<Value> after = module.run("forward", kBatch);
  for (size_t i = 0; i < 9; ++i) {
    const float weight = before[3].data<float>()[i];
    EXPECT_NEAR(after[3].data<float>()[i], weight - 0.5 * (before[1].data<float>()[i] + 0.25 * weight), 1e-6);
  }
}

TEST(Trainer, OutlastsItsModuleAndResumes) {
  const std::string path = testing::TempDir() + "checkpoint.ptd";
  Trainer first(load(), rushlight::AdamW());
  first.set_lr(0.1);
  const double initial = first.step(kBatch);
  first.save(path);
  Trainer second(load(), rushlight::AdamW());
  second.restore(path);
  for (int i = 0; i < 20; ++i) EXPECT_EQ(first.step(kBatch), second.step(kBatch));
  EXPECT_LT(second.step(kBatch), 0.7 * initial);
  EXPECT_EQ(second.progress().steps, 22);
  EXPECT_EQ(second.progress().lr, 0.1);
  EXPECT_GT(second.progress().grad_norm, 0);
}

TEST(Trainer, ReportsFailuresAndChangesNothing) {
  Module module = load();
  const Trainer trainer(module, rushlight::SGD());
  const float before = *module.run("forward", kBatch)[0].data<float>();
  const std::vector<float> broken = {NAN, 0, 0};
  const std::vector<rushlight_value> batch = Value::raw({{broken, {3}}, {kLabel, {3}}});
  double loss = 0;
  EXPECT_EQ(rushlight_trainer_step(trainer.get(), batch.data(), 2, 0, &loss), RUSHLIGHT_NOT_FINITE);
  EXPECT_EQ(rushlight_trainer_step(trainer.get(), batch.data(), 1, 0, &loss), RUSHLIGHT_INVALID_ARGUMENT);
  EXPECT_EQ(rushlight_trainer_step(nullptr, batch.data(), 2, 0, &loss), RUSHLIGHT_INVALID_ARGUMENT);
  EXPECT_EQ(rushlight_trainer_set_lr(trainer.get(), -1), RUSHLIGHT_INVALID_ARGUMENT);
  EXPECT_EQ(rushlight_trainer_save(trainer.get(), nullptr), RUSHLIGHT_INVALID_ARGUMENT);
  EXPECT_EQ(rushlight_trainer_restore(trainer.get(), std::getenv("SIMPLE_TRAIN"), 0), RUSHLIGHT_INVALID_DATA_FILE);
  EXPECT_EQ(*module.run("forward", kBatch)[0].data<float>(), before);
  EXPECT_THROW(Trainer(module, rushlight_optimizer{}), rushlight::Error);
}

}  // namespace
