#include "serra/runtime/error.h"

serra::Error::~Error() = default;
