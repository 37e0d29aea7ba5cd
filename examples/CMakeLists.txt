cmake_minimum_required(VERSION 3.20)
project(racecheck_examples C CXX)
enable_testing()

# Only launch_test needs it. Name nvcc in CUDACXX or in CMAKE_CUDA_COMPILER.
if(CMAKE_CUDA_COMPILER OR DEFINED ENV{CUDACXX})
  set(CMAKE_CUDA_ARCHITECTURES 90)
  enable_language(CUDA)
endif()

find_package(GTest REQUIRED)
find_package(racecheck 0.1 REQUIRED)

add_executable(diamond_test diamond_test.cc)
target_link_libraries(diamond_test PRIVATE racecheck::racecheck GTest::gmock_main)
add_test(NAME diamond COMMAND diamond_test)

add_executable(recording_test recording_test.cc)
target_compile_features(recording_test PRIVATE cxx_std_20)
target_link_libraries(recording_test PRIVATE racecheck::racecheck GTest::gmock_main)
add_test(NAME recording COMMAND recording_test)

add_executable(harness harness.c)
target_link_libraries(harness PRIVATE racecheck::racecheck)
add_test(NAME harness COMMAND harness)

add_executable(read_pypto read_pypto.cc)
target_compile_features(read_pypto PRIVATE cxx_std_20)
target_link_libraries(read_pypto PRIVATE racecheck::racecheck)

# The program links only the recorder, and the command checks its trace.
add_executable(my-engine my_engine.cc)
target_compile_features(my-engine PRIVATE cxx_std_20)
target_link_libraries(my-engine PRIVATE racecheck::recorder)
add_test(NAME record COMMAND my-engine)
add_test(NAME check COMMAND racecheck::cli run.pb)
set_tests_properties(record PROPERTIES ENVIRONMENT RACECHECK_TRACE=run.pb FIXTURES_SETUP trace)
set_tests_properties(check PROPERTIES FIXTURES_REQUIRED trace)

if(CMAKE_CUDA_COMPILER_LOADED)
  add_executable(launch_test launch_test.cu)
  set_target_properties(launch_test PROPERTIES CUDA_RUNTIME_LIBRARY None)
  target_link_libraries(launch_test PRIVATE racecheck::virtual_cuda GTest::gmock_main)
  add_test(NAME launch COMMAND launch_test)
endif()
