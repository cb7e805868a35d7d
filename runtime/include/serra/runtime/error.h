// Serra's exceptions, sorted by whose fault they are.
#pragma once

#include "serra/runtime/export.h"

#include <stdexcept>

namespace serra {

/// The base of everything that Serra throws.
class SERRA_API Error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
  ~Error() override;
};

/// Host code passed something that the callee cannot take. Nothing was written.
class SERRA_API ArgumentError : public Error {
public:
  using Error::Error;
};

/// A kernel misuses the language or exceeds a limit. The message starts with its file and line.
class SERRA_API CompileError : public Error {
public:
  using Error::Error;
};

/// A device is missing, or its driver or a running kernel failed.
class SERRA_API DeviceError : public Error {
public:
  using Error::Error;
};

/// An allocation failed. The device is still usable.
class SERRA_API OutOfMemory : public DeviceError {
public:
  using DeviceError::DeviceError;
};

/// A fault in Serra itself.
class SERRA_API InternalError : public Error {
public:
  using Error::Error;
};

} // namespace serra
