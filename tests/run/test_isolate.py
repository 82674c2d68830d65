import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tmpatch.errors import TmpatchError, Unsupported
from tmpatch.processes.isolate import isolated, isolated_map


def wait_until_gone(pid):
    for _ in range(1000):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z":
                return True
        except OSError:
            return True
        time.sleep(0.01)
    os.kill(pid, signal.SIGKILL)
    return False


def test_a_crash_costs_one_task_and_keeps_its_notes():
    def work(number, note):
        note(f"began {number}")
        if number == 1:
            os.write(2, b"last words\n")
            os.abort()
        return number * 10

    endings = dict(isolated_map(work, range(3), timeout=60, jobs=2))
    assert [endings[n].value for n in range(3)] == [0, None, 20]
    assert (endings[1].how, endings[1].detail, endings[1].notes) == (
        "crashed",
        "SIGABRT: last words",
        ["began 1"],
    )


def test_our_errors_keep_their_type_and_others_become_one_line():
    def refuse(note):
        raise Unsupported("no strings")

    with pytest.raises(Unsupported, match="no strings"):
        isolated(refuse, timeout=60).result("refusing")
    with pytest.raises(TmpatchError, match="dividing failed: ZeroDivisionError"):
        isolated(lambda note: 1 / 0, timeout=60).result("dividing")


def test_a_hung_child_is_killed_with_what_it_started():
    def work(note):
        note(subprocess.Popen(["sleep", "600"]).pid)
        time.sleep(600)

    ending = isolated(work, timeout=2)
    assert ending.how == "hung"
    assert wait_until_gone(ending.notes[0])


def test_waiting_for_a_child_is_not_hanging():
    ending = isolated(lambda _: isolated(lambda _: time.sleep(600), timeout=3).how, timeout=2)
    assert ending.value == "hung"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_no_child_outlives_its_parent(number):
    script = (
        "import os, signal, time; from tmpatch.processes.isolate import isolated\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it\n"
        "isolated(lambda note: (note(os.getpid()), time.sleep(600)), timeout=600,"
        " on_note=lambda pid: print(pid, flush=True))"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as parent:
        child = int(parent.stdout.readline())
        parent.send_signal(number)
    assert wait_until_gone(child)
