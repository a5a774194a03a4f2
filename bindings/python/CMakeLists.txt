find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_DOMAIN sennit NB_SUPPRESS_WARNINGS NOMINSIZE
                    arguments.cpp array.cpp calls.cpp interpreter.cpp module.cpp strided.cpp)
target_link_libraries(_core PRIVATE sennit)
set_target_properties(_core PROPERTIES UNITY_BUILD ON INSTALL_RPATH $ORIGIN)
install(TARGETS _core DESTINATION sennit)
