import fcntl
import os
import queue
import subprocess
import sys
import threading
from contextlib import closing

from tests.support.stores import OWNER, add_run, open_run, whole_run
from turnlog.storage.contract import EVERYTHING
from turnlog.storage.open import open_store
from turnlog.storage.wake import Listeners, Pipes

STOP = """
import sys
from turnlog.storage.open import open_store
open_store(sys.argv[1]).request_stop("local", sys.argv[2])
"""


def test_a_commit_of_another_process_wakes_this_one(empty_url):
    heard = queue.Queue()
    with closing(open_store(empty_url)) as store:
        run = open_run(store, machine_id="mac_desk")
        store.subscribe(heard.put)
        subprocess.run([sys.executable, "-c", STOP, empty_url, run.id], check=True)
        assert {heard.get(timeout=60), heard.get(timeout=60)} == {run.id, "mac_desk"}
        assert store.get_run(OWNER, run.id).stop_requested_at


def test_too_many_topics_arrive_as_everything(empty_url):
    heard = queue.Queue()
    with closing(open_store(empty_url)) as store, closing(open_store(empty_url)) as other:
        store.subscribe(heard.put)
        other.record(OWNER, [whole_run() for _ in range(200)])
        assert heard.get(timeout=60) == EVERYTHING


def test_a_dead_process_pipe_is_removed(store, files):
    (files / "wake").mkdir(parents=True)
    os.mkfifo(files / "wake" / "1-dead")
    add_run(store)
    assert list((files / "wake").iterdir()) == []


def test_a_stuck_listener_blocks_no_writer_and_learns_that_it_missed_some(tmp_path):
    listeners, heard, unstuck = Listeners(), queue.Queue(), threading.Event()
    listeners.add(lambda topic: (heard.put(topic), unstuck.wait(60)))
    writer = Pipes(tmp_path, Listeners())
    with closing(Pipes(tmp_path, listeners)) as reader:
        reader.listen()
        if hasattr(fcntl, "F_SETPIPE_SZ"):
            with next(tmp_path.iterdir()).open("wb") as pipe:
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 8192)  # all that it holds on macOS
        writer.notify(["first"])
        assert heard.get(timeout=60) == "first"
        for batch in range(500):
            writer.notify([f"run_{batch}_{place:028}" for place in range(10)])
        unstuck.set()
        assert heard.get(timeout=60) == EVERYTHING
