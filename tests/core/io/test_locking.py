import subprocess
import sys

import pytest

from mink_core.errors import InputError
from mink_core.io.locking import lock_directory

HOLD_LOCK = """
import sys
from mink_core.io.locking import lock_directory
with lock_directory(sys.argv[1]):
    print("locked", flush=True)
    sys.stdin.read()
"""


def test_lock_directory_rejects_second_holder_until_release(tmp_path):
    directory = tmp_path / "new" / "out"
    with lock_directory(directory), pytest.raises(InputError, match="locked by another run"), lock_directory(directory):
        pass
    with lock_directory(directory):
        assert directory.is_dir()


def test_lock_directory_is_released_when_holder_is_killed(tmp_path):
    command = [sys.executable, "-c", HOLD_LOCK, str(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"locked\n"
        with pytest.raises(InputError, match="locked by another run"), lock_directory(tmp_path):
            pass
        holder.kill()
    with lock_directory(tmp_path):
        assert holder.returncode != 0
