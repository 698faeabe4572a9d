// The gamma function's family, and the others that probability distributions need. All are computed in float64.

#include <cmath>

#include "runtime/kernels/aten/shared/functors.h"

namespace rushlight::kernels {
namespace {

constexpr double kInfinity = kTop<double>;
constexpr double kEpsilon = std::numeric_limits<double>::epsilon() / 2;
// B2, B4 and so on. From kFar on, that many give the asymptotic series all their digits.
constexpr double kBernoulli[] = {1.0 / 6,       -1.0 / 30, 1.0 / 42,      -1.0 / 30,     5.0 / 66,
                                 -691.0 / 2730, 7.0 / 6,   -3617.0 / 510, 43867.0 / 798, -174611.0 / 330};
constexpr double kFar = 10;

// std::lgamma writes to a global. Windows has no other, and nothing reads that global.
double log_gamma(double x) {
#ifdef _WIN32
  return std::lgamma(x);
#else
  int sign = 0;
  return lgamma_r(x, &sign);
#endif
}

double digamma(double x) {
  if (x == 0) return std::copysign(kInfinity, -x);
  if (x < 0) return x == std::floor(x) ? kNaN : digamma(1 - x) - kPi / std::tan(kPi * (x - std::round(x)));
  double total = 0;
  while (x < kFar) total -= 1 / x++;
  const double step = 1 / (x * x);
  double power = 1;
  for (int k = 0; k < 8; ++k) total -= kBernoulli[k] / (2 * k + 2) * (power *= step);
  return total + std::log(x) - 0.5 / x;
}

// Hurwitz's: the sum of (q + k)^-s over k from 0, by the formula of Euler and Maclaurin.
double zeta(double s, double q) {
  if (s == 1) return kInfinity;
  if (s < 1) return kNaN;
  if (q <= 0 && q == std::floor(q)) return kInfinity;
  if (q < 0) {
    if (s != std::floor(s)) return kNaN;
    return zeta(s, q - std::floor(q)) + std::pow(-1, s) * (zeta(s, std::ceil(q) - q) - zeta(s, 1 - q));
  }
  if (is_nan(s) || !std::isfinite(q)) return kNaN;
  double total = 0;
  double term = std::pow(q, -s);
  // The terms of a high power vanish long before its series would start to converge.
  while (q < kFar + s) {
    if (!(term > total * kEpsilon)) return total;
    total += term;
    term = std::pow(++q, -s);
  }
  total += term * (q / (s - 1) + 0.5);
  term *= s / q / 2;
  for (int k = 0; k < 10; ++k) {
    total += kBernoulli[k] * term;
    term *= (s + 2 * k + 1) / q * (s + 2 * k + 2) / q / ((2 * k + 3) * (2 * k + 4));
  }
  return total;
}

double trigamma(double x) {
  if (x < 0.5) return std::pow(kPi / std::sin(kPi * x), 2) - trigamma(1 - x);
  double total = 0;
  while (x < kFar) {
    total += 1 / (x * x);
    x += 1;
  }
  const double step = 1 / (x * x);
  double power = 1 / x;
  total += power + step / 2;
  for (const double number : kBernoulli) total += number * (power *= step);
  return total;
}

double polygamma(double order, double x) {
  if (order < 2) return order == 0 ? digamma(x) : trigamma(x);
  return std::pow(-1, order + 1) * std::tgamma(order + 1) * zeta(order + 1, x);
}

// log(1 + x) - x, without the loss of digits near 0.
double log1p_less_x(double x) {
  if (std::abs(x) > 0.1) return std::log1p(x) - x;
  double total = 0;
  for (int k = 18; k >= 2; --k) total = 1.0 / k - x * total;
  return -x * x * total;
}

// x^a e^-x / gamma(a). For a large `a`, Stirling's series keeps the three from cancelling.
double gamma_density(double a, double x) {
  if (a < kFar || x < a / 2) return std::exp(a * std::log(x) - x - log_gamma(a));
  double correction = 0;
  double power = a;
  for (int k = 0; k < 8; ++k) correction += kBernoulli[k] / ((2 * k + 2) * (2 * k + 1)) * (power /= a * a);
  return std::sqrt(a / (2 * kPi)) * std::exp(a * log1p_less_x((x - a) / a) - correction);
}

// The first two terms of Temme's expansion of the upper function, if `sign` is 1, or of the lower one.
double incomplete_gamma_of_large(double a, double x, double sign) {
  const double mu = (x - a) / a;
  const double eta = std::copysign(std::sqrt(-2 * log1p_less_x(mu)), mu);
  const bool is_near = std::abs(eta) < 0.005;
  const double first = is_near ? -1.0 / 3 + eta * (1.0 / 12 + eta * (-2.0 / 135 + eta / 864)) : 1 / mu - 1 / eta;
  const double second = is_near ? -1.0 / 540 - eta / 288 : std::pow(eta, -3) - (1 / mu / mu + 1 / mu + 1.0 / 12) / mu;
  const double rest = std::exp(-a * eta * eta / 2) / std::sqrt(2 * kPi * a) * (first + second / a);
  return std::erfc(sign * eta * std::sqrt(a / 2)) / 2 + sign * rest;
}

// The regularized incomplete gamma function: the integral up to x, or that from there on.
template <bool kUpper>
double incomplete_gamma(double a, double x) {
  if (a < 0 || x < 0 || (a == 0 && !(x > 0)) || (a == kInfinity && x == kInfinity)) return kNaN;
  if (a == 0 || (x == kInfinity && a != kInfinity)) return kUpper ? 0 : 1;
  if (x == 0 || a == kInfinity) return kUpper ? 1 : 0;
  if (is_nan(a + x)) return kNaN;
  // Both loops below take up to 9 times the root of `a` steps.
  constexpr int kMostSteps = 3000;
  if (a > 1e5) return incomplete_gamma_of_large(a, x, kUpper ? 1 : -1);
  if (x < a + 1) {
    double term = 1 / a;
    double total = term;
    for (int k = 1; k < kMostSteps && term > total * kEpsilon; ++k) total += term *= x / (a + k);
    const double lower = std::min(total * gamma_density(a, x), 1.0);
    return kUpper ? 1 - lower : lower;
  }
  // Legendre's continued fraction, by Lentz's method.
  double base = x + 1 - a;
  double numerators = kInfinity;
  double denominators = 1 / base;
  double fraction = denominators;
  for (int k = 1; k < kMostSteps; ++k) {
    base += 2;
    numerators = base + k * (a - k) / numerators;
    denominators = 1 / (base + k * (a - k) * denominators);
    fraction *= numerators * denominators;
    if (std::abs(numerators * denominators - 1) <= 4 * kEpsilon) break;
  }
  const double upper = fraction * gamma_density(a, x);
  return kUpper ? upper : 1 - upper;
}

// The modified Bessel function of the first kind, over e^|x| if it is scaled.
template <int kOrder, bool kScaled>
double bessel_i(double x) {
  const double size = std::abs(x);
  const bool is_large = size > 20;
  double term = is_large ? 1 / std::sqrt(2 * kPi * size) : (kOrder == 0 ? 1 : size / 2);
  double total = term;
  for (int k = 1; k < 40 && std::abs(term) > total * kEpsilon; ++k) {
    term *= is_large ? ((2 * k - 1) * (2 * k - 1) - 4 * kOrder) / (8 * k * size) : size * size / (4 * k * (k + kOrder));
    total += term;
  }
  if (is_large != kScaled) total *= std::exp(is_large ? size : -size);
  if (is_nan(x)) return x;
  return kOrder == 0 ? total : std::copysign(total, x);
}

// e^(x x) erfc(x)
double erfcx(double x) {
  if (x < -27) return kInfinity;
  if (x < 12) return std::exp(x * x) * (1 + std::fma(x, x, -x * x)) * std::erfc(x);
  double total = 1;
  for (int k = 12; k > 0; --k) total = 1 - (k - 0.5) / (x * x) * total;
  return total / (x * std::sqrt(kPi));
}

// The quantile of the normal distribution, by Newton's method: on erf in the middle, and on the logarithm in the tails.
double ndtri(double p) {
  if (!(0 < p && p < 1)) return p == 0 ? -kInfinity : (p == 1 ? kInfinity : kNaN);
  const double tails = 2 * std::min(p, 1 - p);
  const double half_root_pi = std::sqrt(kPi) / 2;
  double root = tails > 0.5 ? 0 : std::sqrt(-std::log(tails));
  for (int step = 0; step < 6; ++step) {
    if (tails > 0.5) {
      root -= (std::erf(root) - (1 - tails)) * half_root_pi * std::exp(root * root);
    } else {
      const double scaled = erfcx(root);
      root += (std::log(scaled) - root * root - std::log(tails)) * half_root_pi * scaled;
    }
  }
  return std::copysign(std::sqrt(2.0) * root, p - 0.5);
}

template <double (*kFunction)(double)>
struct OfOne : ToFloat<kReals> {
  static constexpr int kCost = 64;
  template <class T>
  T operator()(T x) const {
    return static_cast<T>(kFunction(x));
  }
};

template <double (*kFunction)(double, double)>
struct OfTwo : ToFloat<kReals> {
  static constexpr int kCost = 1024;
  template <class T>
  T operator()(T a, T b) const {
    return static_cast<T>(kFunction(a, b));
  }
};

struct Polygamma : OfTwo<polygamma> {
  static constexpr int kPromoted = 1;
  template <class T>
  T operator()(T x, T order) const {
    return OfTwo::operator()(order, x);
  }
};

Status derivative_of_digamma(Job& job) {
  RL_TRY(check_range("the order", {job.integer(0)}, 0));
  return map<Polygamma>(job, job.out(), {job[1], job[0]});
}

constexpr Operator kRows[] = {
    map_op<OfOne<digamma>>("aten::digamma.out", "TO"),
    map_op<OfOne<bessel_i<0, false>>>("aten::i0.out", "TO"),
    map_op<OfTwo<incomplete_gamma<false>>>("aten::igamma.out", "TTO"),
    map_op<OfTwo<incomplete_gamma<true>>>("aten::igammac.out", "TTO"),
    map_op<OfOne<log_gamma>>("aten::lgamma.out", "TO"),
    op<derivative_of_digamma>("aten::polygamma.out", "nTO", kReals),
    map_op<OfOne<erfcx>>("aten::special_erfcx.out", "TO"),
    map_op<OfOne<bessel_i<0, true>>>("aten::special_i0e.out", "TO"),
    map_op<OfOne<bessel_i<1, false>>>("aten::special_i1.out", "TO"),
    map_op<OfOne<bessel_i<1, true>>>("aten::special_i1e.out", "TO"),
    map_op<OfOne<ndtri>>("aten::special_ndtri.out", "TO"),
    map_op<OfTwo<zeta>>("aten::special_zeta.other_scalar_out", "TnO"),
    map_op<OfTwo<zeta>>("aten::special_zeta.out", "TTO"),
    map_op<OfTwo<zeta>>("aten::special_zeta.self_scalar_out", "nTO"),
};

}  // namespace

extern constexpr Span<const Operator> kSpecialOps = selected<kRows>();

}  // namespace rushlight::kernels
