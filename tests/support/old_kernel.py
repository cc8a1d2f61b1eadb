"""Run as a program, it executes its arguments as a kernel before 5.3 would: with no pidfd_open."""

import ctypes
import errno
import os
import struct
import sys

WITHOUT_PIDFDS = [sys.executable, "-I", __file__]

if __name__ == "__main__":
    load, if_equal, answer, fail, allow = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000
    steps = [
        (load, 0, 0, 0),
        (if_equal, 0, 1, 434),
        (answer, 0, 0, fail | errno.ENOSYS),
        (answer, 0, 0, allow),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    prctl, zero = ctypes.CDLL(None).prctl, ctypes.c_ulong(0)
    no_new_privileges, set_seccomp = 38, 22
    assert prctl(no_new_privileges, ctypes.c_ulong(1), zero, zero, zero) == 0
    assert prctl(set_seccomp, ctypes.c_ulong(2), program, zero, zero) == 0
    os.execvp(sys.argv[1], sys.argv[1:])
