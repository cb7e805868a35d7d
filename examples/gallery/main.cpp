// Usage: gallery [DEVICE [EXAMPLE]]

#include "gallery.h"

#include <cstdio>

int main(int argc, char** argv) {
  const serra::Stream stream = argc > 1 ? serra::Device::parse(argv[1]) : serra::Device::best();
  int ran = 0, wrong = 0;
  for (const auto& [name, prepare] : gallery::examples) {
    if (argc > 2 && std::string_view(argv[2]) != name)
      continue;
    const gallery::Trial trial = prepare(stream);
    trial.launch();
    const bool is_right = trial.is_right();
    std::printf("%s is %s\n", name, is_right ? "right" : "WRONG");
    ++ran;
    wrong += !is_right;
  }
  if (ran == 0)
    std::printf("there is no example called %s\n", argv[2]);
  return ran == 0 || wrong > 0;
}
