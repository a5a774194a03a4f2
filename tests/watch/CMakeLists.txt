sennit_add_test(watch blame_test.cpp disagreement_test.cpp joining_test.cpp lifecycle_test.cpp
                main.cpp status_test.cpp)
