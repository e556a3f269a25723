// What tests can set and see.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace emulator {

enum class Order { forward, backward, shuffled };  // Of blocks, of warps, and of a warp's lanes.

struct Launch {
  int device;
  uintptr_t stream;
};

struct State {
  Order order = Order::forward;
  int device = 0;
  std::string refusal;  // If set, launches fail with this error name.
  std::vector<Launch> launches;
};

extern State state;

}  // namespace emulator
