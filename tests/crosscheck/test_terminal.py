"""The REPL on a terminal."""

import os
import pty
import select
import subprocess


def read_until(terminal, wanted):
    seen = b""
    while wanted not in seen:
        assert select.select([terminal], [], [], 30)[0], seen
        seen += os.read(terminal, 4096)


def test_lines_that_arrive_together_are_all_read(lql):
    terminal, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    env = {**lql.env, "HOME": str(lql.folder), "TERM": "xterm"}
    repl = subprocess.Popen([lql.binary], env=env, start_new_session=True, **streams)
    try:
        read_until(terminal, b"latticeql> ")
        os.write(terminal, b"SELECT sum(value)\nFROM range(1000)\nWHERE value > 500;\n")
        read_until(terminal, str(sum(range(501, 1000))).encode())
    finally:
        repl.kill()
        repl.wait()
        os.close(terminal)
        os.close(theirs)
