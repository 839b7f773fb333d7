"""The real REPL on a pseudo-terminal, whose screen a terminal emulator keeps."""

import fcntl
import os
import pty
import re
import select
import socket
import struct
import subprocess
import termios
import time

import numpy as np
import pyte
import pytest

PROMPT = "latticeql>"
SLOW = "SELECT count(*) FROM big WHERE md5(correlation::TEXT) = '';\r"


class Terminal:
    def __init__(self, lql, arguments, columns=100, **env):
        self.fd, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 70, columns, 0, 0))
        self.screen = pyte.Screen(columns, 70)
        self.stream, self.raw = pyte.ByteStream(self.screen), b""
        env = {**lql.env, "HOME": str(lql.folder), "TERM": "xterm", "NO_COLOR": "", **env}
        self.process = subprocess.Popen(
            [lql.binary, *arguments],
            **dict.fromkeys(["stdin", "stdout", "stderr"], theirs),
            cwd=lql.folder,
            env=env,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)
        self.wait_for_prompt()

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).strip()

    def wait(self, is_shown):
        deadline = time.monotonic() + 60
        while not is_shown():
            assert select.select([self.fd], [], [], max(0, deadline - time.monotonic()))[0], (
                self.text
            )
            data = os.read(self.fd, 1 << 16)
            self.raw += data
            self.stream.feed(data)

    def wait_for(self, pattern):
        self.wait(lambda: re.search(pattern, self.text))

    def wait_for_prompt(self):
        self.wait(lambda: self.text.endswith(PROMPT))

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def run(self, keys):
        """What the screen shows after the keys, once the prompt is back."""
        self.screen.reset()
        self.type(keys)
        self.wait(lambda: "\n" in self.text and self.text.endswith(PROMPT))
        return self.text


@pytest.fixture
def start(lql):
    """Starts a REPL in a folder with the demo's files, and a sparse one of 50 million values."""
    assert lql.run("demo", "run").returncode == 0
    with open(lql.folder / "big.dat", "wb") as file:
        np.array([8, 8, 8, 32, 3, 150, 1, 35, 4.0]).tofile(file)
        file.truncate(72 + 8 * 150 * 140 * 140 * 17)
    started = []

    def new(*arguments, **options):
        started.append(Terminal(lql, arguments, **options))
        return started[-1]

    yield new
    for terminal in started:
        terminal.process.kill()
        terminal.process.wait()
        os.close(terminal.fd)


def test_a_statement_of_several_lines_is_edited_highlighted_and_remembered(start, lql):
    repl = start()
    assert "374250" in repl.run("SELECT sum(value)\rFROM range(1000)\rWHERE value > 500;\r")
    # Recall it, and change its middle line.
    up, end = "\x1b[A", "\x05"
    repl.type(up)
    repl.wait_for(r"latticeql> SELECT sum\(value\)\nFROM range\(1000\)\nWHERE value > 500;$")
    line = repl.screen.buffer[repl.screen.cursor.y]
    assert (line[0].fg, line[6].fg, line[14].fg) == ("blue", "default", "magenta")
    assert str(501 + 502) in repl.run(f"{up}{end}" + "\x7f" * 5 + "503)\x1b[B\x05\r")
    repl.run("SELECT 'https://me:hunter2@host/a?sig=hunter2' IS NULL;\r")
    repl.type("\\q\r")
    assert repl.process.wait(30) == 0

    history = lql.folder / ".latticeql_history"
    assert "hunter2" not in history.read_text() and history.stat().st_mode & 0o077 == 0
    again = start()
    again.type(up * 3)
    again.wait_for(r"FROM range\(503\)")


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("SEL", "SELECT"),
        ("CREATE EXTERNAL TABLE c STORED AS cor", "CREATE EXTERNAL TABLE c STORED AS CORRELATORS"),
        ("select * from corr0", "select * from corr0rppr"),
        ("SELECT * FROM effe", "SELECT * FROM effective_mass("),
        ("SELECT jack", "SELECT jackknife_error("),
        ("SELECT * FROM big WHERE correl", "SELECT * FROM big WHERE correlation"),
        ("SELECT vev.vac", "SELECT vev.vac_exp"),
        ("FROM fit_mass(big, tmi", "FROM fit_mass(big, tmin =>"),
        ("FROM fit_mass(big) WHERE ampl", "FROM fit_mass(big) WHERE amplitude"),
        ("FROM read_vevs('ru\tav", "FROM read_vevs('run/avac0.dat."),
        ("\\tim", "\\timing"),
        ("\\h gevp_", "\\h gevp_vectors"),
    ],
)
def test_tab_completes(start, typed, completed):
    repl = start("run/corr0RPpR.dat*", "run/vev.zarr", "big.dat")
    repl.type(typed + "\t")
    repl.wait(lambda: repl.text.endswith(f"{PROMPT} {completed}"))


def test_a_large_result_shows_its_first_rows_and_fits_the_terminal(start):
    repl = start("big.dat", columns=60)
    assert "Opened big.dat as big (correlators, 49980000 rows)" in repl.text
    shown = repl.run("SELECT * FROM big;\r")
    rows = [line for line in shown.splitlines() if line.startswith("| ")]
    assert len(rows) == 41 and all(row.endswith("|") for row in rows)
    assert re.match(r"\| mc_time .* internal2 .* … \| correlation \|", rows[0])
    assert "there are more" in shown and "No room for" in shown

    repl.run("\\pset maxrows 3\r")
    assert "first 3 of 17 rows" in repl.run("SELECT DISTINCT time FROM big;\r")
    wrapped = repl.run("SELECT 1.5e-7 AS x, repeat('ab ', 50) AS y;\r")
    assert "| 1.5e-7 | ab" in wrapped and wrapped.split("y;")[1].count("ab") == 50
    # A plot takes every row, also those that were not shown.
    repl.run("SELECT value AS t, value * 2.0 AS y FROM range(10);\r")
    assert repl.run("\\plot\r").count("●") == 10


def test_a_long_statement_shows_progress_and_ctrl_c_keeps_the_session(start):
    repl = start("big.dat")
    repl.type(SLOW)
    repl.wait_for(r"\d+% +[1-9][\d,]* rows/s +\d+\w left")
    assert "cancelled" in repl.run("\x03")
    assert "49980000" in repl.run("SELECT count(*) FROM big;\r")
    assert "rows/s" not in repl.text
    repl.type("SELECT 'unfinished\r")
    repl.wait_for("unfinished")
    repl.type("\x03")
    repl.wait_for_prompt()
    repl.type("\x04")
    assert repl.process.wait(30) == 0


def test_a_cancelled_replacement_keeps_the_old_table(start):
    repl = start("big.dat")
    repl.run("CREATE TABLE kept AS SELECT 6 * 7 AS x;\r")
    repl.type(f"CREATE OR REPLACE TABLE kept AS {SLOW}")
    repl.wait_for("rows/s")
    assert "cancelled" in repl.run("\x03")
    while "not found" in (shown := repl.run("FROM kept;\r")) and len(repl.raw) < 1e5:
        pass  # It comes back as the cancelled statement ends.
    assert "| 42 |" in shown


@pytest.mark.parametrize(
    ("statement", "sign"),
    [
        # This join never gives way to another task.
        (
            "SELECT count(*) FROM range(1000000) a, range(1000000) b WHERE a.value * b.value = 7",
            r". \ds$",
        ),
        ("FROM big", r" 0.0 \|"),
    ],
)
def test_ctrl_c_ends_endless_work_and_endless_output(start, statement, sign):
    repl = start("big.dat", "--maxrows", "all")
    repl.type(statement + ";\r")
    repl.wait_for(sign)
    before = len(repl.raw)
    assert "cancelled" in repl.run("\x03") and len(repl.raw) - before < 1e6
    assert "| 42 |" in repl.run("SELECT 6 * 7 AS x;\r")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT cume_dist() OVER (PARTITION BY time, operator1 ORDER BY correlation) AS x FROM big",
        "SELECT count(DISTINCT md5(correlation::TEXT)) AS x FROM big GROUP BY time, operator1",
        "SELECT sum(a.correlation * b.correlation) AS x FROM big a JOIN big b"
        " USING (mc_time, time, internal1) GROUP BY a.time, a.internal2, b.internal2",
    ],
)
def test_ctrl_c_ends_series_and_matrix_products_at_once(start, query):
    repl = start("big.dat", "--memory-limit", "200M")
    repl.type(f"SELECT max(x) FROM ({query});\r")
    repl.wait_for(r"rows/s|. \ds$")
    began = time.monotonic()
    assert "cancelled" in repl.run("\x03")
    assert "| 42 |" in repl.run("SELECT 6 * 7 AS x;\r")
    # Work that went on behind the prompt would keep the process from ending.
    repl.type("\\q\r")
    assert repl.process.wait(30) == 0 and time.monotonic() - began < 30


def test_ctrl_c_does_not_wait_for_a_server_that_never_answers(start):
    with socket.create_server(("127.0.0.1", 0)) as server:
        repl = start()
        repl.type(f"FROM read_zarr('http://127.0.0.1:{server.getsockname()[1]}/x.zarr');\r")
        server.settimeout(60)
        with server.accept()[0] as request:
            assert "cancelled" in repl.run("\x03")
            assert "| 42 |" in repl.run("SELECT 6 * 7 AS x;\r")
            # The prompt did not come back because the request had timed out.
            request.recv(1 << 16)
            assert not select.select([request], [], [], 0)[0]


def test_without_a_terminal_there_is_no_bar_and_no_cut(start, lql):
    sql = "SELECT value FROM range(300000) WHERE md5(value::TEXT) <> ''"
    ran = subprocess.run([lql.binary, "-c", sql], capture_output=True, text=True, check=True)
    assert len(ran.stdout.splitlines()) == 300000 + 4
    assert re.fullmatch(r"300000 rows in \S+ s\n", ran.stderr)


def test_no_color_is_respected(start):
    repl = start(NO_COLOR="1")
    repl.run("SELECT 1 AS t, 2.0 AS value;\r")
    assert "●" in repl.run("\\plot\r") and not re.search(rb"\x1b\[[\d;]+m", repl.raw)
