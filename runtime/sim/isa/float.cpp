// Floating-point arithmetic.
//
// Approximate instructions are computed more accurately than their error bounds demand.

#include "runtime/sim/isa/elementwise.h"
#include "runtime/sim/isa/float_steps.h"
#include "runtime/sim/isa/half.h"

#include <numbers>

namespace serra::sim {
namespace {

struct Form {
  Type type;
  Rounding rounding = Rounding::nearest;
  Clamps clamps;
};

Form take_form(Decoder& d) {
  const Type type =
      d.take_type({Type::f16, Type::f16x2, Type::bf16, Type::bf16x2, Type::f32, Type::f64});
  if (is_half(type))
    d.require_sm(is_bfloat(type) ? 80 : 53);
  return {type, Rounding::nearest, {.flush = d.take("ftz")}};
}

Form take_rounded_form(Decoder& d) {
  Form form = take_form(d);
  form.rounding = take_rounding(d).value_or(Rounding::nearest);
  if (is_half(form.type) && form.rounding != Rounding::nearest)
    d.reject("16-bit arithmetic only rounds to nearest");
  form.clamps.saturate = form.type != Type::f64 && d.take("sat");
  return form;
}

template <class T, size_t>
using Repeat = T;

/// Decodes `d, a, ...` for a function of N floats or doubles.
template <size_t N, class F>
void arithmetic(Decoder& d, const Form& form, F function) {
  const Type type = form.type;
  const Slot out = d.result(type);
  std::array<Slot, N> in;
  for (Slot& slot : in)
    slot = d.source(type);

  const auto compute = [&]<size_t... I>(Slot result, unsigned part, std::index_sequence<I...>) {
    const std::array operands{widen(d, type, in[I], part, form.clamps.flush)...};
    with_rounding(d, form.rounding, [&] {
      if (type == Type::f64)
        map<Repeat<double, I>...>(d, result, operands, function);
      else
        map_wide<Repeat<float, I>...>(d, result, operands, function);
    });
    form.clamps.apply(d, type, result);
  };
  if (!is_half(type))
    return compute(out, 0, std::make_index_sequence<N>());

  // An f32 has over twice the digits of either format, so rounding twice does no harm.
  const std::array parts{d.scratch(), d.scratch()};
  for (unsigned part = 0; part < (is_pair(type) ? 2 : 1); ++part) {
    compute(parts[part], part, std::make_index_sequence<N>());
    narrow(d, type, is_pair(type) ? parts[part] : out, parts[part]);
  }
  if (is_pair(type))
    pack_halves(d, out, parts[0], parts[1]);
}

template <class Operation>
void basic(Decoder& d) {
  const Form form = take_rounded_form(d);
  if (is_bfloat(form.type))
    d.require_sm(90);
  arithmetic<2>(d, form, Operation());
}

void fused(Decoder& d) {
  Form form = take_rounded_form(d);
  if (!is_half(form.type))
    return arithmetic<3>(d, form, [](auto a, auto b, auto c) { return std::fma(a, b, c); });
  form.clamps.relu = d.take("relu");
  arithmetic<3>(d, form, [](double a, double b, double c) {
    // The product is exact, and Knuth's two-sum recovers what the addition loses.
    const double product = a * b;
    const double sum = product + c;
    const double share = sum - product;
    return round_to_odd(sum, (product - (sum - share)) + (c - share));
  });
}

/// For instructions that are either approximate or rounded.
Form take_inexact_form(Decoder& d, bool approximate) {
  Form form = take_form(d);
  const auto rounding = approximate ? Rounding::nearest : take_rounding(d);
  if (!rounding || is_half(form.type))
    d.reject("expected .approx or a rounding mode, with .f32 or .f64");
  form.rounding = *rounding;
  return form;
}

void divide(Decoder& d) {
  if (!d.take("approx"))
    return arithmetic<2>(d, take_inexact_form(d, d.take("full")), std::divides());
  // It multiplies by a reciprocal that underflows for the largest divisors.
  arithmetic<2>(d, take_inexact_form(d, true), []<class T>(T a, T b) {
    return std::fabs(b) > 0x1p126F ? a * std::copysign(T{0}, b) : a / b;
  });
}

template <auto function>
void root(Decoder& d) {
  arithmetic<1>(d, take_inexact_form(d, d.take("approx")), function);
}

template <auto function, bool has_half_forms = false>
void approximate(Decoder& d) {
  d.choose({"approx"});
  const Form form = take_form(d);
  if (form.type == Type::f64 || (is_half(form.type) && !has_half_forms))
    d.reject(fmt::format("the type .{} is not supported here", name_of(form.type)));
  if (is_bfloat(form.type))
    d.require_sm(90);
  arithmetic<1>(d, form, function);
}

/// The commonest function in kernels, written out so that it vectorises. Its error before the
/// rounding to f32 is below 2^-31.
template <class T>
[[gnu::always_inline]] inline T power_of_two(T a) {
  // Adding this leaves the nearest integer in the low bits, where it can become an exponent.
  constexpr double shifter = 0x1.8p52;
  const double x = a < -200 ? -200 : a > 200 ? 200 : a;
  const double shifted = x + shifter;
  const double t = (x - (shifted - shifter)) * std::numbers::ln2;
  double series = 1.0 / 40320;
#pragma GCC unroll 8
  for (const double factorial : {5040, 720, 120, 24, 6, 2, 1, 1})
    series = series * t + 1 / factorial;
  return static_cast<T>(series *
                        std::bit_cast<double>((std::bit_cast<uint64_t>(shifted) + 1023) << 52));
}

template <bool greater>
void extremum(Decoder& d) {
  const bool keep_nan = d.take("NaN");
  arithmetic<2>(d, take_form(d), [keep_nan]<class T>(T a, T b) {
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    // Equal values can differ only in the sign of zero, and -0 is the lesser.
    const Bits x = std::bit_cast<Bits>(a);
    const Bits y = std::bit_cast<Bits>(b);
    const T tie = std::bit_cast<T>(greater ? x & y : x | y);
    const T ordered = a == b ? tie : (a > b) == greater ? a : b;
    const T when_b_is_nan = keep_nan ? b : a;
    return std::isnan(a) ? (keep_nan ? a : b) : std::isnan(b) ? when_b_is_nan : ordered;
  });
}

template <auto function>
void sign(Decoder& d) {
  arithmetic<1>(d, take_form(d), function);
}

void copy_sign(Decoder& d) {
  const Type type = d.take_type({Type::f32, Type::f64});
  const Slot out = d.result(type);
  with_bits(d, type == Type::f32 ? Type::b32 : Type::b64, [&]<class T>(T) {
    map<T, T>(d, out, {d.source(type), d.source(type)}, [](T a, T b) {
      constexpr T top = T{1} << (width<T> - 1);
      return static_cast<T>((a & top) | (b & ~top));
    });
  });
}

void classify(Decoder& d) {
  const unsigned test =
      d.choose({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  const auto function = [test](auto a) {
    const int kind = std::fpclassify(a);
    // Zero counts as normal.
    return std::array{std::isfinite(a),
                      kind == FP_INFINITE,
                      kind != FP_NAN,
                      kind == FP_NAN,
                      kind == FP_NORMAL || kind == FP_ZERO,
                      kind == FP_SUBNORMAL}[test];
  };
  if (d.take_type({Type::f32, Type::f64}) == Type::f32)
    elementwise<float>(d, function);
  else
    elementwise<double>(d, function);
}

} // namespace

void add_float_opcodes(Opcodes& opcodes) {
  opcodes.insert({
      {"add", basic<std::plus<>>},
      {"sub", basic<std::minus<>>},
      {"mul", basic<std::multiplies<>>},
      {"fma", fused},
      {"mad", fused},
      {"div", divide},
      {"rcp", root<[](auto a) { return 1 / a; }>},
      {"sqrt", root<[](auto a) { return std::sqrt(a); }>},
      {"rsqrt", root<[](auto a) { return 1 / std::sqrt(a); }>},
      {"ex2", approximate<[](auto a) { return power_of_two(a); }, true>},
      {"lg2", approximate<[](auto a) { return std::log2(a); }>},
      {"sin", approximate<[](auto a) { return std::sin(a); }>},
      {"cos", approximate<[](auto a) { return std::cos(a); }>},
      {"tanh", approximate<[](auto a) { return std::tanh(a); }, true>},
      {"min", extremum<false>},
      {"max", extremum<true>},
      {"neg", sign<[](auto a) { return -a; }>},
      {"abs", sign<[](auto a) { return std::fabs(a); }>},
      {"copysign", copy_sign},
      {"testp", classify},
  });
}

} // namespace serra::sim
