sennit_add_sources(attachment.cpp callback.cpp closing.cpp collective_run.cpp cuda_calls.cpp
                   cuda_operation.cpp detail.cpp endpoint.cpp failing.cpp group.cpp host_calls.cpp
                   member.cpp membership.cpp message_run.cpp nccl_advice.cpp objects.cpp
                   operation.cpp own_operator.cpp perform.cpp place.cpp probe.cpp process.cpp
                   registry.cpp regrouping.cpp request.cpp script_run.cpp
                   sequencer.cpp standalone.cpp stream_order.cpp wait_any.cpp work.cpp)
