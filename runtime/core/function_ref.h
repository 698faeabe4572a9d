#pragma once

#include <utility>

namespace rushlight {

// A borrowed callable. Loops take these, so that each is compiled once and not for every caller.
template <class Signature>
class FunctionRef;

template <class Return, class... Args>
class FunctionRef<Return(Args...)> {
 public:
  template <class Callable>
  FunctionRef(const Callable& callable)
      : callable_(&callable), invoke_([](const void* erased, Args... args) -> Return {
          return (*static_cast<const Callable*>(erased))(std::forward<Args>(args)...);
        }) {}

  Return operator()(Args... args) const { return invoke_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  Return (*invoke_)(const void*, Args...);
};

}  // namespace rushlight
