// The manual's C and C++ examples, which test_manual.py holds to the pages. Each prints a line of results.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "runtime/api/rushlight.hpp"

namespace {

void print(const void* floats, int count) {
  for (int i = 0; i < count; ++i) std::printf("%.9g ", static_cast<const float*>(floats)[i]);
  std::puts("");
}

void from_cpp() {
  rushlight::Module module("model.pte");
  std::vector<float> x(16, 1.0f);
  std::vector<rushlight::Value> outputs = module.run("forward", {{x, {1, 16}}});
  const float* y = outputs[0].data<float>();
  print(y, 4);
}

void from_c(float* x) {
  rushlight_module* module;
  rushlight_outputs* outputs;
  rushlight_value input = {.dtype = RUSHLIGHT_FLOAT32, .rank = 2, .sizes = {1, 16}, .data = x};

  if (rushlight_load("model.pte", NULL, &module) != RUSHLIGHT_OK ||
      rushlight_run(module, "forward", &input, 1, /* timeout */ 0, &outputs) != RUSHLIGHT_OK) {
    fprintf(stderr, "%s\n", rushlight_error());
    exit(1);
  }
  const float* y = (const float*)rushlight_output(outputs, 0)->data;
  print(y, 4);

  rushlight_free_outputs(outputs);
  rushlight_free(module);
}

void generating() {
  rushlight::Engine engine("chat.pte");
  rushlight::Request request;
  request.temperature = 0;
  request.max_tokens = 8;
  rushlight::Stream stream = engine.start({5, 6, 7}, request);
  while (std::optional<int32_t> token = stream.next()) std::printf("%d ", *token);
  std::puts("");
}

void with_no_heap(float* x) {
  alignas(64) static char model_bytes[65536];
  const size_t model_size = std::ifstream("model.pte").read(model_bytes, sizeof model_bytes).gcount();
  const rushlight_value input = {.dtype = RUSHLIGHT_FLOAT32, .rank = 2, .sizes = {1, 16}, .data = x};

  alignas(64) static char memory[65536];
  size_t size = sizeof memory;
  rushlight_bare* method;
  rushlight_value output;

  if (rushlight_bare_load(model_bytes, model_size, "forward", NULL, memory, &size, &method) != RUSHLIGHT_OK ||
      rushlight_bare_run(method, &input, 1, &output, 1) != RUSHLIGHT_OK) {
    puts(rushlight_error());
  }
  print(output.data, 4);
}

const char* infer(rushlight_value* args, void* /*user*/) {
  args[2] = args[0];
  return nullptr;
}

const char* run(rushlight_value* args, void* /*user*/) {
  const auto* x = static_cast<const float*>(args[0].data);
  std::transform(x, x + 3, static_cast<float*>(args[2].data), [&](float v) { return v * args[1].real; });
  return nullptr;
}

void with_a_kernel(float* x) {
  static const rushlight_kernel scale = {"myapp::scale.out", "TnO", infer, run, NULL};

  rushlight_options options = RUSHLIGHT_DEFAULT_OPTIONS;
  options.kernels = &scale;
  options.num_kernels = 1;

  const rushlight_value input = {.dtype = RUSHLIGHT_FLOAT32, .rank = 1, .sizes = {3}, .data = x};
  rushlight_module* module;
  rushlight_outputs* outputs;
  if (rushlight_load("scale.pte", &options, &module) || rushlight_run(module, "forward", &input, 1, 0, &outputs))
    exit(1);
  print(rushlight_output(outputs, 0)->data, 3);
}

void training(const std::vector<float>& x, const std::vector<int64_t>& labels) {
  rushlight::Module module("classifier.pte");
  rushlight::AdamW optimizer(0.01);
  optimizer.max_grad_norm = 1;
  rushlight::Trainer trainer(module, optimizer);
  double loss = trainer.step({{x, {16, 4}}, {labels, {16}}});
  trainer.save("checkpoint.ptd");
  auto logits = module.run("predict", {{x.data(), {1, 4}}});
  if (loss > 0) print(logits[0].data<float>(), 3);
}

}  // namespace

int main() {
  std::vector<float> ones(64, 1);
  from_cpp();
  from_c(ones.data());
  with_no_heap(ones.data());
  with_a_kernel(ones.data());
  training(ones, std::vector<int64_t>(16));
  generating();
}
