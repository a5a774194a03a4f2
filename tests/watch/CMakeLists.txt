sennit_add_test(watch blame_test.cpp disagreement_test.cpp joining_test.cpp large_group_test.cpp lifecycle_test.cpp
                main.cpp regrouping_test.cpp routing_test.cpp status_test.cpp)
