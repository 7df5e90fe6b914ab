import signal
import subprocess
import sys

import psutil
import pytest

from .cohort.harness import wait_for

# A command at its worst: it has children, swallows every exception, and sits in a long compiled call.
COMMAND = """
import hashlib, multiprocessing, sys, time
from cardiobayes.workflows import cli, output

def run(options):
    with output.output_folder(options.out) as folder:
        for _ in range(2):
            multiprocessing.get_context("fork").Process(target=time.sleep, args=[60]).start()
        (folder / "ready").touch()
        while True:
            try:
                hashlib.pbkdf2_hmac("sha256", b"", b"", 10**9)
            except BaseException:
                pass

cli.run_command = run
sys.exit(cli.main())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="forks")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_signal_ends_the_command_and_its_children(tmp_path, name):
    words = [sys.executable, "-c", COMMAND, "demo", "--out", tmp_path / "out"]
    with psutil.Popen(words, stderr=subprocess.PIPE, text=True) as command:
        try:
            wait_for(lambda: any(tmp_path.glob(".*/new/ready")), command)
            assert len(command.children()) == 2
            command.send_signal(getattr(signal, name))
            message = command.communicate(timeout=2)[1]  # the pipe stays open while any child lives
        finally:
            if command.poll() is None:
                command.kill()
    if name != "SIGKILL":
        assert (command.returncode, len(message.splitlines())) == (130, 1)
        assert not list(tmp_path.iterdir())
