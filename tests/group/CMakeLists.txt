sennit_add_test(group arguments_test.cpp binding_test.cpp callback_test.cpp nan_test.cpp
                probe_test.cpp send_recv_test.cpp work_test.cpp)
