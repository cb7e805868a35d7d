# Plans, their kernels and the executor need no LLVM, so they stay apart from the files that do.
file(GLOB sources CONFIGURE_DEPENDS lib/core/*.cpp lib/kernels/*.cpp lib/plan/*.cpp)
serra_add_component(graph_plan ${sources})
target_link_libraries(serra_graph_plan PUBLIC serra_ops serra_jit)
target_compile_options(serra_graph_plan PRIVATE $<$<CONFIG:Release>:-O1>)

set(parts Dialect Enums Attrs Types Ops)
set(generators dialect enum attrdef typedef op)
foreach(part generator IN ZIP_LISTS parts generators)
  set(to serra/graph/Graph${part})
  serra_tablegen(generated lib/ir/GraphOps.td ${to}.h.inc -gen-${generator}-decls)
  serra_tablegen(generated lib/ir/GraphOps.td ${to}.cpp.inc -gen-${generator}-defs)
endforeach()
serra_tablegen(generated lib/transforms/Passes.td serra/graph/Passes.h.inc
  -gen-pass-decls -name Graph)
add_custom_target(serra_graph_generated DEPENDS ${generated})

file(GLOB sources CONFIGURE_DEPENDS lib/compile/*.cpp lib/ir/*.cpp lib/transforms/*.cpp)
serra_add_component(graph ${sources})
serra_use_mlir(serra_graph lib/ir/Graph.h)
add_dependencies(serra_graph serra_graph_generated)
target_link_libraries(serra_graph PRIVATE serra_graph_plan)
