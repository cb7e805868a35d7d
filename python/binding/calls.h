// Makes C++ functions callable from Python, by converting their arguments, results and exceptions.
#pragma once

#define Py_LIMITED_API 0x030b0000
#include "serra/runtime/tensor.h"

#include <Python.h>

#include <tuple>
#include <utility>

namespace serra::python {

/// Thrown once Python's own error has been set.
struct PythonError {};

/// Passes on a result of Python's C API, where null means an error.
template <class T>
T* checked(T* result) {
  if (!result)
    throw PythonError{};
  return result;
}

/// An owned reference.
using Object = std::unique_ptr<PyObject, decltype(&Py_DecRef)>;

inline Object own(PyObject* result) {
  return {checked(result), Py_DecRef};
}

/// Sets Python's error from the exception that is being handled.
void raise_in_python();

/// Lets other Python threads run during `work`, which must touch no Python object.
void without_gil(const auto& work) {
  // Not in a destructor: once the interpreter is exiting, taking the lock unwinds the thread.
  PyThreadState* thread = PyEval_SaveThread();
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  PyEval_RestoreThread(thread);
  if (failure)
    std::rethrow_exception(failure);
}

// From Python. A sequence is a tuple, and None is an undefined tensor.

inline void read(PyObject* object, PyObject*& borrowed) {
  borrowed = object;
}
void read(PyObject* object, bool& value);
void read(PyObject* object, i64& value);
void read(PyObject* object, double& value);
void read(PyObject* object, std::string& value);
void read(PyObject* object, DType& value);
/// A view, which the caller's reference must outlive.
void read(PyObject* object, Tensor& value);
std::size_t tuple_size(PyObject* object);

template <class T>
T from_python(PyObject* object);

template <class T>
void read(PyObject* object, std::vector<T>& values) {
  values.reserve(tuple_size(object));
  for (std::size_t at = 0; at < tuple_size(object); ++at)
    values.push_back(from_python<T>(PyTuple_GetItem(object, at)));
}

template <class... T>
void read(PyObject* object, std::tuple<T...>& values) {
  if (tuple_size(object) != sizeof...(T)) {
    PyErr_Format(PyExc_TypeError, "expected %zu values, got %zu", sizeof...(T), tuple_size(object));
    throw PythonError{};
  }
  [&]<std::size_t... at>(std::index_sequence<at...>) {
    (read(PyTuple_GetItem(object, at), std::get<at>(values)), ...);
  }(std::index_sequence_for<T...>());
}

template <class T>
T from_python(PyObject* object) {
  T value{};
  read(object, value);
  return value;
}

/// An entry of a mapping.
template <class T>
T field(PyObject* options, const char* name) {
  return from_python<T>(own(PyMapping_GetItemString(options, name)).get());
}

// To Python.

inline Object to_python(PyObject* borrowed) {
  return own(Py_NewRef(borrowed));
}
inline Object to_python(const Object& object) {
  return to_python(object.get());
}
Object to_python(bool value);
Object to_python(i64 value);
Object to_python(double value);
Object to_python(std::string_view value);
/// A tensor that shares the memory, and keeps it alive.
Object to_python(const Tensor& value);

template <class... T>
Object to_python(const std::tuple<T...>& values);

template <std::ranges::random_access_range List>
  requires(!std::convertible_to<List, std::string_view>)
Object to_python(const List& values) {
  Object tuple = own(PyTuple_New(std::ssize(values)));
  for (std::size_t at = 0; at < values.size(); ++at)
    PyTuple_SetItem(tuple.get(), at, to_python(values[at]).release());
  return tuple;
}

template <class... T>
Object to_python(const std::tuple<T...>& values) {
  return std::apply(
      [](const auto&... value) {
        return own(PyTuple_Pack(sizeof...(T), to_python(value).get()...));
      },
      values);
}

template <class Result, class... Parameters>
Object call(Result (*function)(Parameters...), PyObject* arguments) {
  const auto values = from_python<std::tuple<std::remove_cvref_t<Parameters>...>>(arguments);
  if constexpr (std::is_void_v<Result>) {
    std::apply(function, values);
    return own(Py_NewRef(Py_None));
  } else {
    return to_python(std::apply(function, values));
  }
}

/// An entry of the module's table.
template <auto function>
constexpr PyMethodDef bind(const char* name) {
  const PyCFunction entry = [](PyObject*, PyObject* arguments) -> PyObject* {
    try {
      return call(function, arguments).release();
    } catch (const std::exception&) {
      raise_in_python();
      return nullptr;
    } catch (const PythonError&) {
      return nullptr;
    }
  };
  return {name, entry, METH_VARARGS, nullptr};
}

} // namespace serra::python
