#include "runtime/cuda/error_word.h"

#include "runtime/cuda/context.h"
#include "runtime/cuda/open_capture.h"
#include "runtime/lib/offsets.h"
#include "runtime/lib/per_device.h"
#include "serra/runtime/unified.h"

#include <algorithm>
#include <deque>
#include <map>

namespace serra::cuda {
namespace {

constexpr i64 word_count = ErrorWords().size();
/// Every stream follows this one. It serves another library's captures, whose replays go unseen.
constexpr int shared_word = 0;

/// Gives each distinct value a number, from 1 on.
template <class T>
struct Interned {
  i64 number_of(const auto& value) {
    auto found = numbers.find(value);
    if (found == numbers.end()) {
      found = numbers.emplace(value, std::ssize(values) + 1).first;
      values.push_back(&found->first);
    }
    return found->second;
  }
  const T* find(i64 number) const {
    return number >= 1 && number <= std::ssize(values) ? values[number - 1] : nullptr;
  }

  std::map<T, i64, std::less<>> numbers;
  std::vector<const T*> values;
};

struct Words {
  struct OfStream {
    int own = shared_word;
    ErrorWords followed;
  };

  /// They are allocated together, as that is not allowed within some captures.
  explicit Words(Device device) : epoch(Context::of(device).epoch()) {
    constexpr std::size_t bytes = sizeof(i64) * ErrorWord::size;
    const Buffer memory = unified_buffer(device, word_count * bytes, UnifiedKind::host_mapped);
    std::fill_n(static_cast<char*>(memory.data()), memory.size(), 0);
    for (int word = 0; word < word_count; ++word) {
      all.push_back(Tensor::view(memory, DType::i64, {ErrorWord::size}, word * bytes));
      if (word != shared_word)
        unused.push_back(word);
    }
  }

  volatile i64* first_set(const ErrorWords& among) const {
    for (int word = 0; word < high_water; ++word)
      if (auto* fields = static_cast<volatile i64*>(all[word].data());
          (among[word] || word == shared_word) && fields[ErrorWord::code] != 0)
        return fields;
    return nullptr;
  }

  std::uint64_t epoch;
  std::vector<Tensor> all;
  /// The word that was released longest ago is first, since its last kernels may still run.
  std::deque<int> unused;
  int high_water = shared_word + 1;
  std::map<void*, OfStream> streams;
};

/// Never destroyed, as kernels may run during exit.
struct State {
  std::mutex mutex;
  PerDevice<std::unique_ptr<Words>> devices;
  Interned<std::string> callers;
  Interned<std::vector<std::string>> messages;
};

State& state() {
  static auto& one = *new State;
  return one;
}

/// Null until a kernel has been given one, and after a reset. The caller holds the lock.
Words* words_on(Device device) {
  Words* words = state().devices[device].get();
  return words && words->epoch == Context::of(device).epoch() ? words : nullptr;
}

} // namespace

i64 intern_messages(const std::vector<std::string>& messages) {
  const std::scoped_lock lock(state().mutex);
  return state().messages.number_of(messages);
}

ErrorTarget error_word(const Stream& stream, std::string_view caller, i64 messages) {
  const bool is_unseen = stream.is_capturing() && !OpenCapture::of(stream);
  const std::scoped_lock lock(state().mutex);
  if (!words_on(stream.device()))
    state().devices[stream.device()] = std::make_unique<Words>(stream.device());
  Words& words = *state().devices[stream.device()];
  int& own = words.streams[stream.native()].own;
  if (own == shared_word && !words.unused.empty()) {
    own = words.unused.front();
    words.unused.pop_front();
    words.high_water = std::max(words.high_water, own + 1);
  }
  return {words.all[is_unseen ? shared_word : own],
          state().callers.number_of(caller) << 32 | messages};
}

ErrorWords words_of(const Stream& stream) {
  const std::scoped_lock lock(state().mutex);
  if (Words* words = words_on(stream.device()))
    if (const auto found = words->streams.find(stream.native()); found != words->streams.end())
      return ErrorWords(found->second.followed).set(found->second.own);
  return {};
}

void follow(const Stream& stream, const ErrorWords& earlier) {
  const std::scoped_lock lock(state().mutex);
  if (Words* words = words_on(stream.device()))
    words->streams[stream.native()].followed |= earlier;
}

void release_word(Device device, void* native) noexcept {
  const std::scoped_lock lock(state().mutex);
  if (Words* words = words_on(device))
    if (const auto released = words->streams.extract(native);
        released && released.mapped().own != shared_word)
      words->unused.push_back(released.mapped().own);
}

bool has_error(Device device) {
  const std::scoped_lock lock(state().mutex);
  return words_on(device) && words_on(device)->first_set(ErrorWords().set());
}

void throw_error(Device device, const ErrorWords& among) {
  const std::scoped_lock lock(state().mutex);
  volatile i64* word = words_on(device) ? words_on(device)->first_set(among) : nullptr;
  if (!word)
    return;
  Fault fault{word[ErrorWord::message]};
  std::copy_n(word + ErrorWord::numbers, fault.numbers.size(), fault.numbers.begin());
  const i64 code = word[ErrorWord::code];
  word[ErrorWord::code] = 0;
  const std::string* caller = state().callers.find(code >> 32);
  const std::vector<std::string>* messages = state().messages.find(code & INT32_MAX);
  if (!caller || !messages)
    fail<DeviceError>("{}: a kernel has overwritten an error word", to_string(device));
  fail("{}: {}", *caller, fault.describe(*messages));
}

void throw_error(const Stream& stream) {
  throw_error(stream.device(), words_of(stream));
  const std::scoped_lock lock(state().mutex);
  if (Words* words = words_on(stream.device()))
    if (const auto found = words->streams.find(stream.native()); found != words->streams.end())
      found->second.followed.reset();
}

} // namespace serra::cuda
