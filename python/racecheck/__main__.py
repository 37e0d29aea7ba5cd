"""`python -m racecheck` is the command, for an environment whose bin/ is not on PATH."""

import os
import signal
import sys

from racecheck import command

# Python ignores these, and the program under test would inherit that.
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
os.execv(command(), ["racecheck", *sys.argv[1:]])
