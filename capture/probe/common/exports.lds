/* Everything else is compiled hidden, so this only has to keep out the static libraries. */
{
  global:
    extern "C++" { racecheck::probe::*; };
    racecheck_probe_*; InitializeInjectionNvtx2; ompt_start_tool; GOMP_*; omp_*;
    pthread_*; sem_*; wait*; sleep; usleep; nanosleep; clock_nanosleep;
    dlsym; sig*; __sysv_signal; syscall; aio_*; getrandom;
    read; readv; pread*; recv*; fread*; write; writev; pwrite*; send*; fwrite*;
    __read_chk; __pread*_chk; __recv_chk; __fread*_chk;
  local: *;
};
