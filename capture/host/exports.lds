/* All but the hooks and the interface is compiled hidden. This keeps out the standard library's
   templates, whose names start with _Z. */
{
  global:
    extern "C++" { racecheck::probe::*; };
    [a-zA-Z]*; _[_a-zA-Y]*;
  local: *;
};
