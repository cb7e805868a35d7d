// The framework whose tensors, memory, streams and thread count Serra uses, reached by DLPack
// alone.
#pragma once

#include "python/binding/calls.h"

namespace serra::python {

/// `tensor_class` offers DLPack's C exchange API, and `thread_count()` says how many threads the
/// framework's CPU operators use.
void attach(PyObject* tensor_class, PyObject* thread_count);

/// The framework's current stream on `device`, with Serra set to use its memory and threads.
Stream current_stream(Device device);

} // namespace serra::python
