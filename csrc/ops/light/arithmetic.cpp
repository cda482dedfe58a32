// Arithmetic, comparisons and logic with broadcasting, Cast and Range. Integers wrap, and floats round as IEEE says.
#include <limits>

#include "ops/light/light.h"
#include "ops/light/strided.h"

namespace octavo::light {
namespace {

template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;

// Calls use(T{}) with the type of the elements. A bool is a byte.
template <bool TakesBytes, class Use>
Status with_type(Type type, const Use& use) {
  if (type == Type::kFloat) return use(float{});
  if (type == Type::kInt32) return use(int32_t{});
  if (type == Type::kInt64) return use(int64_t{});
  if constexpr (TakesBytes) {
    if (type == Type::kInt8) return use(int8_t{});
    if (type == Type::kUint8 || type == Type::kBool) return use(uint8_t{});
  }
  return fail("the elements cannot be ", type);
}

template <class T, class Function>
Status combine(Call& call, Function function) {
  using Result = decltype(function(T{}, T{}));
  const Tensor &a = call[0], &b = call[1];
  Shape shape;
  Result* out = nullptr;
  OCTAVO_TRY(call.expect(1, a.type));
  if (!broadcast(a.shape, b.shape, shape)) return fail("shapes ", a.shape, " and ", b.shape, " do not broadcast");
  OCTAVO_TRY(call.output(0, std::is_same_v<Result, bool> ? Type::kBool : a.type, shape, out));
  const StridedLoop loop(shape, {broadcast_strides(a.shape, shape.rank), broadcast_strides(b.shape, shape.rank)});
  loop.run(call, [&](const Run run) {
    const T *x = a.as<T>() + run.from[0], *y = b.as<T>() + run.from[1];
    Result* __restrict to = out + run.at;
    const auto fill = [&](auto x_stride, auto y_stride) {
      for (Index i = 0; i < run.count; ++i) to[i] = function(x[i * x_stride], y[i * y_stride]);
    };
    // Only floats come in numbers that repay vector loops, which need constant strides.
    if constexpr (std::is_same_v<Result, float>) {
      if (run.stride[0] == 0) return fill(std::false_type{}, std::true_type{});
      if (run.stride[1] == 0) return fill(std::true_type{}, std::false_type{});
      fill(std::true_type{}, std::true_type{});
    } else {
      fill(run.stride[0], run.stride[1]);
    }
  });
  return {};
}

// `Function` has the operator's name, and computes one element.
template <class Function>
class Binary {
 public:
  static constexpr const char* kName = Function::kName;
  static constexpr const char* kInputs[] = {"a", "b"};

  explicit Binary(Attributes& /*attributes*/) {}

  static Status run(Call& call) {
    if constexpr (requires { Function::kIsLogical; }) {
      OCTAVO_TRY(call.expect(0, Type::kBool));
      return combine<uint8_t>(call, Function{});
    } else {
      return with_type<false>(call[0].type, [&]<class T>(T) {
        if constexpr (requires { Function::kDivides; } && std::is_integral_v<T>) {
          OCTAVO_TRY(call.expect(1, call[0].type));
          for (Index i = 0; i < call[1].shape.size(); ++i) {
            if (call[1].as<T>()[i] == 0) return fail("an integer is divided by 0");
          }
        }
        return combine<T>(call, Function{});
      });
    }
  }
};

#define OCTAVO_FUNCTION(Name, Result, expression, ...)  \
  struct Name {                                         \
    static constexpr const char* kName = "onnx." #Name; \
    __VA_OPT__(static constexpr bool __VA_ARGS__;)      \
    template <class T>                                  \
    Result operator()(T a, T b) const {                 \
      return static_cast<Result>(expression);           \
    }                                                   \
  }
OCTAVO_FUNCTION(Add, T, Wrapping<T>(a) + Wrapping<T>(b));
OCTAVO_FUNCTION(Sub, T, Wrapping<T>(a) - Wrapping<T>(b));
OCTAVO_FUNCTION(Mul, T, Wrapping<T>(a) * Wrapping<T>(b));
// The least integer divided by -1 would trap.
OCTAVO_FUNCTION(Div, T, std::is_integral_v<T>&& b == -1 ? T(-Wrapping<T>(a)) : a / b, kDivides = true);
OCTAVO_FUNCTION(Equal, bool, a == b);
OCTAVO_FUNCTION(Less, bool, a < b);
OCTAVO_FUNCTION(LessOrEqual, bool, a <= b);
OCTAVO_FUNCTION(And, bool, a != 0 && b != 0, kIsLogical = true);
OCTAVO_FUNCTION(Or, bool, a != 0 || b != 0, kIsLogical = true);
OCTAVO_FUNCTION(Xor, bool, (a != 0) != (b != 0), kIsLogical = true);

// ONNX does not say what becomes of a float that does not fit. Here it saturates, and NaN gives 0.
template <class To, class From>
To convert(From x) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<std::conditional_t<sizeof(To) == 8, int64_t, int32_t>>;
    constexpr auto kLeast = static_cast<float>(Limits::min());
    if (__builtin_isnan(x)) return 0;
    return static_cast<To>(x <= kLeast ? Limits::min() : x >= -kLeast ? Limits::max() : static_cast<int64_t>(x));
  } else {
    return static_cast<To>(x);
  }
}

class Cast {
 public:
  static constexpr const char* kName = "onnx.Cast";
  static constexpr const char* kInputs[] = {"input"};

  explicit Cast(Attributes& attributes) : to_(static_cast<Type>(attributes.integer("to", 1, UINT8_MAX))) {}

  Status run(Call& call) const {
    void* out = nullptr;
    OCTAVO_TRY(call.output(0, to_, call[0].shape, out));
    const Index count = call[0].shape.size();
    return with_type<true>(call[0].type, [&]<class From>(From) {
      const From* from = call[0].as<From>();
      if (to_ == Type::kBool) {
        for (Index i = 0; i < count; ++i) static_cast<bool*>(out)[i] = from[i] != 0;
        return Status{};
      }
      return with_type<true>(to_, [&]<class To>(To) {
        To* __restrict to = static_cast<To*>(out);
        for (Index i = 0; i < count; ++i) to[i] = convert<To>(from[i]);
        return Status{};
      });
    });
  }

 private:
  Type to_;
};

class Range {
 public:
  static constexpr const char* kName = "onnx.Range";
  static constexpr const char* kInputs[] = {"start", "limit", "delta"};

  explicit Range(Attributes& /*attributes*/) {}

  static Status run(Call& call) {
    OCTAVO_TRY(expect_integers(call, 0));
    for (const int input : {0, 1, 2}) OCTAVO_TRY(call.expect_one(input, call[0].type));
    const int64_t start = integer_at(call[0], 0), limit = integer_at(call[1], 0), delta = integer_at(call[2], 0);
    if (delta == 0) return fail("delta must not be 0");
    const auto first = static_cast<uint64_t>(start), stride = static_cast<uint64_t>(delta);
    uint64_t count = 0;
    if (delta > 0 && start < limit) count = (static_cast<uint64_t>(limit) - first - 1) / stride + 1;
    if (delta < 0 && start > limit) count = (first - static_cast<uint64_t>(limit) - 1) / -stride + 1;
    Shape shape;
    void* out = nullptr;
    OCTAVO_TRY(append_axis(shape, static_cast<int64_t>(count)));
    OCTAVO_TRY(call.output(0, call[0].type, shape, out));
    with_width(call[0].type, [&]<class T>(T) {
      for (uint64_t i = 0; i < count; ++i) static_cast<T*>(out)[i] = static_cast<T>(first + i * stride);
    });
    return {};
  }
};

}  // namespace

constinit const OperatorDefinition kArithmeticOperators[] = {define_operator<Binary<Add>>(),
                                                             define_operator<Binary<Sub>>(),
                                                             define_operator<Binary<Mul>>(),
                                                             define_operator<Binary<Div>>(),
                                                             define_operator<Binary<Equal>>(),
                                                             define_operator<Binary<Less>>(),
                                                             define_operator<Binary<LessOrEqual>>(),
                                                             define_operator<Binary<And>>(),
                                                             define_operator<Binary<Or>>(),
                                                             define_operator<Binary<Xor>>(),
                                                             define_operator<Cast>(),
                                                             define_operator<Range>(),
                                                             {}};

}  // namespace octavo::light
