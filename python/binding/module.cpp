// The module serra._core, whose signatures are in _core.pyi.

#include "python/binding/flat_tables.h"
#include "python/binding/framework.h"
#include "python/binding/graphs.h"
#include "python/binding/operators.h"
#include "python/binding/tables.h"
#include "serra/jit/control.h"

namespace serra::python {
namespace {

i64 compile_count() {
  return jit_statistics().compiled;
}

i64 thread_count() {
  return cpu_threads();
}

PyMethodDef functions[] = {
    bind<attach>("attach"),
    bind<synchronize>("synchronize"),
    bind<launch_count>("launch_count"),
    bind<compile_count>("compile_count"),
    bind<thread_count>("thread_count"),
    bind<list_operators>("list_operators"),
    bind<check>("check"),
    bind<outline>("outline"),
    bind<forward>("forward"),
    bind<backward>("backward"),
    bind<make_tables>("make_tables"),
    bind<tables_views>("tables_views"),
    bind<tables_arguments>("tables_arguments"),
    bind<tables_set_learning_rate>("tables_set_learning_rate"),
    bind<tables_forward>("tables_forward"),
    bind<tables_backward>("tables_backward"),
    bind<tables_weights_gradient>("tables_weights_gradient"),
    bind<tables_state>("tables_state"),
    bind<tables_restore>("tables_restore"),
    bind<update_table>("update_table"),
    bind<make_flat>("make_flat"),
    bind<flat_check_bounds>("flat_check_bounds"),
    bind<flat_forward>("flat_forward"),
    bind<flat_backward>("flat_backward"),
    bind<flat_gradients>("flat_gradients"),
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "serra._core", nullptr, -1, functions};

} // namespace
} // namespace serra::python

PyMODINIT_FUNC PyInit__core() {
  PyObject* core = PyModule_Create(&serra::python::definition);
  PyObject* graph = core ? PyModule_New("serra._core.graph") : nullptr;
  const bool failed = !graph ||
                      PyModule_AddFunctions(graph, serra::python::graph_functions()) < 0 ||
                      PyModule_AddObjectRef(core, "graph", graph) < 0;
  Py_XDECREF(graph);
  if (failed)
    Py_CLEAR(core);
  return core;
}
