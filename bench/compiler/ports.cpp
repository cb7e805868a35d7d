// serra bench ports: kernels as a Triton programmer writes them, on one thread of the CPU, beside
// their view forms or plain loops.

#include "bench/compiler/plain_loops.h"
#include "bench/compiler/specimen.h"
#include "examples/gallery/gallery.h"
#include "tools/serra/table.h"

#include <chrono>

namespace serra::cli {
namespace {

using Work = std::function<void(const Tensor& out)>;

/// Both sides write `out`, which starts as zeros.
struct Pair {
  const char* peer;
  DType dtype;
  Dims shape;
  Work ours, theirs;
};

Tensor random(DType dtype, const Dims& shape, unsigned seed, double high = 1) {
  return gallery::random_tensor({}, dtype, shape, seed, 0, high);
}

template <class T>
T* data(const Tensor& tensor) {
  return static_cast<T*>(tensor.data());
}

Pair vector_add() {
  constexpr i64 n = 1'000'003;
  const Tensor x = random(DType::f32, {n}, 1), y = random(DType::f32, {n}, 2);
  const Kernel pointers(
      "add", [](const Ptr<>& a, const Ptr<>& b, const Ptr<>& c, const Scalar<i32>& size) {
        Tile i = program_id(0) * 1024 + arange(1024);
        store(c + i, load(a + i, i < size) + load(b + i, i < size), i < size);
      });
  const Kernel views("add", [](const Dense<>& a, const Dense<>& b, const Dense<>& c) {
    Tile i = program_id(0) * 1024;
    store(c, {i}, load(a, {i}, {1024}) + load(b, {i}, {1024}));
  });
  return {"views",
          DType::f32,
          {n},
          [=](const Tensor& out) { pointers.launch({}, ceil_div(n, 1024), x, y, out, n); },
          [=](const Tensor& out) { views.launch({}, ceil_div(n, 1024), x, y, out); }};
}

Pair row_softmax() {
  constexpr i64 rows = 1024, n = 781;
  const Tensor x = random(DType::f32, {rows, n}, 1);
  const auto shares = [](const Tile& row) {
    Tile weights = exp(row - max(row));
    return weights / sum(weights);
  };
  const Kernel pointers("softmax", [=](const Ptr<>& a, const Ptr<>& b, const Scalar<i32>& stride,
                                       const Scalar<i32>& size) {
    Tile i = arange(1024), first = program_id(0) * stride;
    store(b + first + i, shares(load(a + first + i, i < size, -inf<f32>)), i < size);
  });
  const Kernel views("softmax", [=](const Dense<>& a, const Dense<>& b) {
    store(b[program_id(0)], {0}, shares(load(a[program_id(0)], {0}, {1024}, -inf<f32>)));
  });
  return {"views", DType::f32, x.shape(),
          [=](const Tensor& out) { pointers.launch({}, rows, x, out, n, n); },
          [=](const Tensor& out) { views.launch({}, rows, x, out); }};
}

/// Every stride is a parameter of this type. With `wraps`, rows and columns are taken modulo the
/// sizes, and not masked.
template <class Number, bool wraps>
Pair product() {
  constexpr int size = 1000, tile = 128, depth = 64;
  const Tensor x = random(DType::f32, {size, size}, 1), y = random(DType::f32, {size, size}, 2);
  const Kernel pointers("matmul", [](const Ptr<>& a, const Ptr<>& b, const Ptr<>& c,
                                     const Number& m, const Number& n, const Number& k,
                                     const Number& outer, const Number& unit) {
    Tile rows = expand_dims(program_id(0) * tile + arange(tile), 1), inner = arange(depth);
    Tile columns = program_id(1) * tile + arange(tile), total = zeros<f32>({tile, tile});
    Pointer left = a + (wraps ? rows % m : rows) * outer + inner * unit;
    Pointer right = b + expand_dims(inner, 1) * outer + (wraps ? columns % n : columns) * unit;
    for (const Tile& step : range(ceil_div(k, depth))) {
      Tile across = inner < k - step * depth, down = expand_dims(across, 1);
      total = dot(load(left, wraps ? across : across & (rows < m)),
                  load(right, wraps ? down : down & (columns < n)), total);
      left += depth * unit;
      right += depth * outer;
    }
    store(c + rows * outer + columns * unit, total, (rows < m) & (columns < n));
  });
  const Kernel views("matmul", [](const Dense<>& a, const Dense<>& b, const Dense<>& c) {
    Tile row = program_id(0) * tile, column = program_id(1) * tile,
         total = zeros<f32>({tile, tile});
    for (Tile k : range(0, a.size(1), depth))
      total = dot(load(a, {row, k}, {tile, depth}), load(b, {k, column}, {depth, tile}), total);
    store(c, {row, column}, total);
  });
  const Grid grid(ceil_div(size, tile), ceil_div(size, tile));
  return {
      "views", DType::f32, x.shape(),
      [=](const Tensor& out) { pointers.launch({}, grid, x, y, out, size, size, size, size, 1); },
      [=](const Tensor& out) { views.launch({}, grid, x, y, out); }};
}

enum class Update : std::uint8_t { count, count_in_tiles, add, max };

Pair updates(Update kind, i64 places) {
  constexpr i64 n = 1 << 20;
  const DType dtype = kind == Update::add ? DType::f32 : DType::i32;
  const Tensor at = random(DType::i32, {n}, 1, static_cast<double>(places)),
               x = random(dtype, {n}, 2, 1000);
  const Kernel kernel("update", [=](const Ptr<>& where, const Ptr<>& values, const Ptr<>& out,
                                    const Scalar<i32>& size) {
    Tile i = program_id(0) * 4096 + arange(4096), place = load(where + i, i < size);
    if (kind == Update::count_in_tiles)
      atomic_add(out + arange(places), histogram(place, places, i < size));
    else if (kind == Update::count)
      atomic_add(out + place, 1, i < size);
    else
      (kind == Update::add ? atomic_add : atomic_max)(out + place, load(values + i, i < size),
                                                      i < size, MemoryOrder::relaxed);
  });
  const auto loop = [=](const Tensor& out) {
    if (kind == Update::add)
      plain::add_at(data<i32>(at), data<f32>(x), data<f32>(out), n);
    else if (kind == Update::max)
      plain::max_at(data<i32>(at), data<i32>(x), data<i32>(out), n);
    else
      plain::count(data<i32>(at), data<i32>(out), n);
  };
  return {"a loop",
          dtype,
          {places},
          [=](const Tensor& out) { kernel.launch({}, n / 4096, at, x, out, n); },
          loop};
}

Pair rotary(bool splits) {
  constexpr i64 n = 1 << 19, block = 512;
  const Tensor x = random(DType::f32, {2 * n}, 1), c = random(DType::f32, {n}, 2),
               s = random(DType::f32, {n}, 3);
  const Kernel kernel("rotary", [=](const Ptr<>& in, const Ptr<>& cosines, const Ptr<>& sines,
                                    const Ptr<>& out, const Scalar<i32>& size) {
    Tile i = program_id(0) * block + arange(block),
         j = program_id(0) * 2 * block + arange(2 * block);
    Tile cosine = load(cosines + i, i < size), sine = load(sines + i, i < size);
    if (splits) {
      auto [even, odd] = split(reshape(load(in + j, j < 2 * size), {block, 2}));
      return store(out + j, interleave(even * cosine - odd * sine, even * sine + odd * cosine),
                   j < 2 * size);
    }
    Tile even = load(in + 2 * i, i < size), odd = load(in + 2 * i + 1, i < size);
    store(out + 2 * i, even * cosine - odd * sine, i < size);
    store(out + 2 * i + 1, even * sine + odd * cosine, i < size);
  });
  return {"a loop", DType::f32, x.shape(),
          [=](const Tensor& out) { kernel.launch({}, n / block, x, c, s, out, n); },
          [=](const Tensor& out) {
            plain::rotate(data<f32>(x), data<f32>(c), data<f32>(s), data<f32>(out), n);
          }};
}

double milliseconds(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

/// The sides take turns, and each gets its median.
Json measure(const std::string& name, const Pair& pair, int rounds) {
  const Tensor out = Tensor::zeros({}, pair.dtype, pair.shape),
               wanted = Tensor::zeros({}, pair.dtype, pair.shape);
  pair.ours(out);
  pair.theirs(wanted);
  const std::vector<double> expected = wanted.to_doubles();
  const bool is_right = gallery::is_close(out, expected, 1e-5 * std::ranges::max(expected));
  std::array<std::vector<double>, 2> times;
  for (int turn = 0; turn < 10 * rounds; ++turn)
    times.at(turn % 2).push_back(milliseconds([&] { (turn % 2 ? pair.theirs : pair.ours)(out); }));
  for (std::vector<double>& side : times)
    std::ranges::sort(side);
  const double ours = times[0][5 * rounds / 2], theirs = times[1][5 * rounds / 2];
  return {{"kernel", name},         {"ms", ours},          {"peer", pair.peer}, {"peer_ms", theirs},
          {"ratio", ours / theirs}, {"is_right", is_right}};
}

} // namespace

ExitStatus bench_ports(const CompilerBenchOptions& options) {
  const std::vector<std::pair<std::string, std::function<Pair()>>> pairs{
      {"add", vector_add},
      {"softmax", row_softmax},
      {"matmul", product<Stride, false>},
      {"matmul_scalar_strides", product<Scalar<i32>, false>},
      {"matmul_wrapped", product<Stride, true>},
      {"count_256", [] { return updates(Update::count, 256); }},
      {"count_65536", [] { return updates(Update::count, 65536); }},
      {"histogram_256", [] { return updates(Update::count_in_tiles, 256); }},
      {"add_256", [] { return updates(Update::add, 256); }},
      {"add_1048576", [] { return updates(Update::add, 1 << 20); }},
      {"max_65536", [] { return updates(Update::max, 65536); }},
      {"rotary_strided", [] { return rotary(false); }},
      {"rotary_split", [] { return rotary(true); }}};
  std::vector<std::string> all(pairs.size());
  std::ranges::transform(pairs, all.begin(), [](const auto& pair) { return pair.first; });
  const std::vector<std::string> names = choose(options.operators, all, "kernel");
  set_cpu_threads(1);
  ExitStatus status = success;
  std::vector<Row> rows{{"", "ms", "beside", "ms", "ratio"}};
  for (const auto& [name, make] : pairs) {
    if (std::ranges::count(names, name) == 0)
      continue;
    const Json record = measure(name, make(), options.rounds);
    const auto number = [&](const char* field) {
      return fmt::format("{:.2f}", record[field].get<double>());
    };
    status = record["is_right"] ? status : mismatch;
    rows.push_back({name, number("ms"), record["peer"], number("peer_ms"), number("ratio"),
                    record["is_right"] ? "" : "WRONG"});
    if (options.json)
      print_json(record);
  }
  if (!options.json)
    print_table(rows);
  return status;
}

} // namespace serra::cli
