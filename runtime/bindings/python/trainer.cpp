#include "runtime/training/trainer.h"

#include <string>

#include "runtime/bindings/python/bindings.h"
#include "runtime/bindings/python/gil.h"
#include "runtime/bindings/python/run.h"
#include "runtime/bindings/python/values.h"
#include "runtime/training/checkpoint.h"

namespace rushlight::python {
namespace {

// Each call waits for the instance's other users.
class SharedTrainer {
 public:
  SharedTrainer(std::shared_ptr<Instance> instance, const Optimizer& optimizer) : instance_(std::move(instance)) {
    const Turn turn = wait_for_turn(*instance_);
    trainer_ = check(Trainer::create(*instance_, "forward", optimizer), "LoadError");
  }

  py::object step(py::handle batch, double timeout, py::handle tracer) {
    return run(*instance_, *trainer_->joint().method, batch, timeout, tracer, trainer_.get());
  }

  py::tuple progress() {
    const Turn turn = wait_for_turn(*instance_);
    return py::make_tuple(trainer_->steps(), trainer_->optimizer().lr, trainer_->gradient_norm());
  }

  void set_lr(double lr) {
    const Turn turn = wait_for_turn(*instance_);
    check(trainer_->set_lr(lr));
  }

  py::dict weights() {
    const Turn turn = wait_for_turn(*instance_);
    py::dict arrays;
    for (Weight& weight : trainer_->joint().weights())
      arrays[to_str(weight.name)] = to_python(Value::of_tensor(&weight.tensor));
    return arrays;
  }

  void save(const std::string& path) {
    const Turn turn = wait_for_turn(*instance_);
    check(without_gil([&] { return Checkpoint::save(*trainer_, path.c_str()); }), "Error");
  }

  void restore(const std::string& path, bool weights_only) {
    const Turn turn = wait_for_turn(*instance_);
    check(without_gil([&] { return Checkpoint::restore(*trainer_, path.c_str(), weights_only); }), "LoadError");
  }

 private:
  std::shared_ptr<Instance> instance_;
  std::unique_ptr<Trainer> trainer_;
};

Optimizer sgd(double lr, double momentum, double dampening, double weight_decay, bool nesterov, bool maximize) {
  Optimizer optimizer = {Optimizer::Kind::Sgd, lr, weight_decay, maximize};
  optimizer.momentum = momentum;
  optimizer.dampening = dampening;
  optimizer.nesterov = nesterov;
  check(optimizer.check(), "Error");
  return optimizer;
}

Optimizer adamw(double lr, double beta1, double beta2, double eps, double weight_decay, bool amsgrad, bool maximize) {
  Optimizer optimizer = {Optimizer::Kind::AdamW, lr, weight_decay, maximize};
  optimizer.beta1 = beta1;
  optimizer.beta2 = beta2;
  optimizer.eps = eps;
  optimizer.amsgrad = amsgrad;
  check(optimizer.check(), "Error");
  return optimizer;
}

}  // namespace

void bind_trainer(py::module_& module) {
  py::class_<Optimizer>(module, "Optimizer").def_static("sgd", sgd).def_static("adamw", adamw);
  py::class_<SharedTrainer>(module, "Trainer")
      .def(py::init([](std::shared_ptr<Instance> instance, Optimizer optimizer, double max_grad_norm) {
        optimizer.max_grad_norm = max_grad_norm;
        return SharedTrainer(std::move(instance), optimizer);
      }))
      .def("step", &SharedTrainer::step)
      .def("progress", &SharedTrainer::progress)
      .def("set_lr", &SharedTrainer::set_lr)
      .def("weights", &SharedTrainer::weights)
      .def("save", &SharedTrainer::save)
      .def("restore", &SharedTrainer::restore);
}

}  // namespace rushlight::python
