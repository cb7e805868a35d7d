add_executable(serra-forms forms.cpp)
serra_configure(serra-forms)
target_compile_options(serra-forms PRIVATE -O0)
target_link_libraries(serra-forms PRIVATE serra)

serra_add_python_test(language test_forms.py test_table.py test_custom_operator.py
  --forms=$<TARGET_FILE:serra-forms> --lesson=$<TARGET_FILE:10_custom_operator_library>)
