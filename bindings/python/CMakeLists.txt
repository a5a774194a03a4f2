find_package(Python 3.10 REQUIRED
             COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core STABLE_ABI NB_DOMAIN sennit NB_SUPPRESS_WARNINGS NOMINSIZE
                    arguments.cpp array.cpp array_calls.cpp calls.cpp interpreter.cpp module.cpp
                    objects.cpp operators.cpp strided.cpp)
target_link_libraries(_core PRIVATE sennit)
set_target_properties(_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 INSTALL_RPATH $ORIGIN)
install(TARGETS _core DESTINATION sennit)
