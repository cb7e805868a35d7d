serra_add_component(runtime
  lib/dtype.cpp
  lib/error.cpp)
