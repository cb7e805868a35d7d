// Usage: serra-forms DEVICE INPUTS OUTPUTS
//
// Runs Serra's form of each function of Triton's. The metadata of the inputs maps each case to a
// form; its tiles are "CASE.0", "CASE.1" and so on, in both files.

#include "serra/serra.h"

#include <numeric>

using namespace serra;

namespace {

/// `p` has the address of each element of the first tile.
using Form = std::function<Tiles(const Tiles& x, const Pointer& p, const View& view)>;

#define FORM(name, ...)                                                                            \
  {name,                                                                                           \
   []([[maybe_unused]] const Tiles& x, [[maybe_unused]] const Pointer& p,                          \
      [[maybe_unused]] const View& view) -> Tiles { return {__VA_ARGS__}; }}
#define UNARY(name) FORM(#name, name(x[0]))
#define ATOMIC(name, function) FORM(name, function(p, x[1], x[2]), load(p))

template <std::size_t count>
Tiles all(const std::array<Tile, count>& tiles) {
  return {tiles.begin(), tiles.end()};
}

Tile stored(const Pointer& p, const Tile& value, const Tile& mask) {
  store(p, value, mask, Cache::evict_first);
  return load(p);
}

Tile stored(const View& view, const Tile& value) {
  store(view, {2, -3}, value);
  return load(view, {0, 0}, value.shape());
}

Tile softmax_of(const Tile& x) {
  const Tile weights = exp(x - max(x, 1, keep_dims));
  return weights / sum(weights, 1, keep_dims);
}

Tile latest(const Tile& left, const Tile& right) {
  return select(right > 0, right, left);
}

Tiles words_as(const Tile& counter, bool is_normal) {
  Tiles numbers;
  for (const Tile& word : random_words(7, counter))
    numbers.push_back(uniform_from_word(word));
  if (!is_normal)
    return numbers;
  const auto [a, b] = normal_from_uniform(numbers[0], numbers[1]);
  const auto [c, d] = normal_from_uniform(numbers[2], numbers[3]);
  return {a, b, c, d};
}

Tiles casts(const Tile& x) {
  Tiles results;
  for (const detail::DTypeInfo& to : detail::dtypes)
    results.push_back(cast(x, to.dtype));
  return results;
}

Tile checked(const Tile& x) {
  device_assert(x == x, "it is no NaN"); // NOLINT(misc-redundant-expression)
  return x;
}

std::map<std::string, Form> forms() {
  return {
      UNARY(abs),
      UNARY(ceil),
      UNARY(cos),
      UNARY(erf),
      UNARY(exp),
      UNARY(exp2),
      UNARY(expm1),
      UNARY(floor),
      UNARY(log),
      UNARY(log1p),
      UNARY(log2),
      UNARY(rsqrt),
      UNARY(sigmoid),
      UNARY(sin),
      UNARY(sqrt),
      UNARY(tanh),
      FORM("add", x[0] + x[1]),
      FORM("sub", x[0] - x[1]),
      FORM("mul", x[0] * x[1]),
      FORM("fdiv", x[0] / x[1]),
      FORM("integers", x[0] / x[1], x[0] % x[1], x[0] >> (x[1] & 7), x[0] << (x[1] & 7),
           x[0] < x[1], ~x[0], -x[0]),
      FORM("cdiv", ceil_div(x[0], x[1])),
      FORM("clamp", clamp(x[0], -1, 2)),
      FORM("fma", fma(x[0], x[1], x[2])),
      FORM("pow", pow(x[0], x[1])),
      FORM("umulhi", umulhi(x[0], x[1])),
      FORM("where", select(x[2], x[0], x[1])),
      FORM("maximum", maximum(x[0], x[1]), maximum_or_nan(x[0], x[1])),
      FORM("minimum", minimum(x[0], x[1]), minimum_or_nan(x[0], x[1])),
      FORM("cast", casts(x[0])),
      FORM("multiple_of", multiple_of(x[0], 8)),
      FORM("device_assert", checked(x[0])),
      FORM("softmax", softmax_of(x[0])),

      FORM("arange", arange(64)),
      FORM("full", full({4, 8}, 2.5)),
      FORM("zeros", zeros<u16>({4, 8})),
      FORM("zeros_like", zeros(x[0].shape(), x[0].dtype())),
      FORM("to_tensor", scalar<f64>(0.1)),
      FORM("program_id", program_id(1)),
      FORM("num_programs", num_programs(2)),
      FORM("swizzle2d", all(swizzle2d(x[0] / 8, x[0] % 8, 8, 8, 3))),
      FORM("broadcast_to", broadcast(x[0], {2, 8, 32})),
      FORM("expand_dims", expand_dims(x[0], 1)),
      FORM("reshape", reshape(x[0], {4, 64})),
      FORM("trans", transpose(x[0])),
      FORM("permute", transpose(x[0], {2, 0, 1})),

      FORM("cat", concat(x[0], x[1], 0), concat(x[0], x[1], 1)),
      FORM("join", join(x[0], x[1])),
      FORM("split", all(split(x[0]))),
      FORM("interleave", interleave(x[0], x[1])),
      FORM("flip", flip(x[0], 0), flip(x[0], 1)),
      FORM("gather", gather(x[0], x[1], 1), gather(x[0], x[2], 0)),
      FORM("sort", sort(x[0], 1), sort(x[0], 0, descending)),
      FORM("bitonic_merge", bitonic_merge(x[0], 1)),
      FORM("topk", topk(x[0], 4), topk(x[0], 2, 0)),
      FORM("histogram", histogram(x[0], 16, x[1])),

      FORM("sum", sum(x[0], 1)),
      FORM("max", max(x[0], 1), max_or_nan(x[0], 1)),
      FORM("min", min(x[0], 1), min_or_nan(x[0], 1)),
      FORM("argmax", argmax(x[0], 1)),
      FORM("argmin", argmin(x[0], 0)),
      FORM("xor_sum", reduce(x[0], 1, std::bit_xor())),
      FORM("reduce_or", reduce(x[0], 0, std::bit_or())),
      FORM("cumsum", cumsum(x[0], 0), cumsum(x[0], 1, reversed)),
      FORM("cumprod", cumprod(x[0], 1), cumprod(x[0], 0, reversed)),
      FORM("associative_scan", scan(x[0], 1, latest), scan(x[0], 1, latest, reversed)),
      FORM("dot", dot(x[0], x[1])),
      FORM("dot_fast", dot(x[0], transpose(x[1]), 0, fast_accumulation)),

      FORM("load", load(p, x[2], x[1], Cache::evict_last), load(p, true, 0, Cache::bypass_l1),
           load_volatile(p, x[2])),
      FORM("store", stored(p, x[1], x[2])),
      FORM("make_block_ptr", load(view, {-2, 5}, x[0].shape())),
      FORM("store_tensor_descriptor", stored(view, x[1])),
      ATOMIC("atomic_add", atomic_add),
      ATOMIC("atomic_and", atomic_and),
      ATOMIC("atomic_max", atomic_max),
      ATOMIC("atomic_min", atomic_min),
      ATOMIC("atomic_or", atomic_or),
      ATOMIC("atomic_xchg", atomic_exchange),
      ATOMIC("atomic_xor", atomic_xor),
      FORM("atomic_cas", atomic_cas(p, 1, x[1], x[2], MemoryOrder::acq_rel), load(p)),

      FORM("philox", all(philox(7, {x[0], x[1], x[2], x[3]}))),
      FORM("randint4x", all(random_words(7, x[0]))),
      FORM("rand", random_uniform(7, x[0])),
      FORM("randn", random_normal(7, x[0])),
      FORM("rand4x", words_as(x[0], false)),
      FORM("randn4x", words_as(x[0], true)),
  };
}

i64 count_of(const Shape& shape) {
  return std::reduce(shape.begin(), shape.end(), i64{1}, std::multiplies());
}

std::vector<Tensor> run(const Stream& stream, const Form& form, const std::vector<Tensor>& inputs) {
  // Only tracing tells the results' types, so each gets room for any.
  constexpr i64 most_results = 16, room = 1 << 16;
  const Tensor memory = Tensor::zeros(stream, DType::u64, {most_results, room});
  std::vector<std::pair<DType, Shape>> types;
  Kernel("form", [&](const DenseList<>& views, const Scalar<u64>& address) {
    Tiles tiles;
    for (std::size_t i = 0; i < views.size(); ++i)
      tiles.push_back(load(views[i], Index(views[i].rank(), 0),
                           {inputs[i].shape().begin(), inputs[i].shape().end()}));
    const Pointer each = views[0].data() + reshape(arange(inputs[0].numel()), tiles[0].shape());
    types.clear();
    for (const Tile& result : form(tiles, each, views[0])) {
      const i64 count = count_of(result.shape());
      store(pointer_at(address + types.size() * room * 8, result.dtype()) + arange(count),
            reshape(result, {count}));
      types.emplace_back(result.dtype(), result.shape());
    }
  }).launch(stream, 1, inputs, reinterpret_cast<u64>(memory.data()));
  stream.synchronize();
  std::vector<Tensor> results;
  for (const auto& [dtype, shape] : types) {
    const Tensor row = memory.select(0, std::ssize(results));
    const Tensor own = Tensor::empty(Device::cpu(), dtype, std::span(shape));
    copy(stream, own, Tensor::wrap(stream.device(), row.data(), dtype, own.shape()));
    results.push_back(own);
  }
  stream.synchronize();
  return results;
}

} // namespace

int main(int, char** argv) {
  const Stream stream = Device::parse(argv[1]);
  const TensorFile given = load_safetensors(argv[2]);
  const std::map<std::string, Form> known = forms();
  TensorFile made;
  for (const auto& [name, form] : given.metadata)
    try {
      std::vector<Tensor> inputs;
      while (const Tensor* input = given.find(name + "." + std::to_string(inputs.size())))
        inputs.push_back(input->to(stream));
      for (int i = 0; const Tensor& result : run(stream, known.at(form), inputs))
        made.tensors[name + "." + std::to_string(i++)] = result;
    } catch (const Error& error) {
      made.metadata[name] = error.what();
    }
  save_safetensors(argv[3], made);
}
