"""Sampling the training's stack never harms it."""

import gc
import os
import threading

from burn_telemetry._process import other_threads
from tests.programs import python

SAMPLED = """
import gc, threading, time
from burn_telemetry._health import stacks

def sample(thread):
    for number in range(300):
        gc.set_threshold(1 + number % 7)
        assert stacks.stack_of(thread) and stacks.describe_all(thread)
        assert gc.get_threshold()[0] == 1 + number % 7
        time.sleep(1e-4)
    print("sampled")

def as_a_slow_finalizer(*_):
    if threading.current_thread() is sampler:
        time.sleep(1e-4)

def small(depth):
    return small(depth - 1) if depth else time.sleep(1e-5)

def large(depth):
    a = b = c = d = e = f = g = h = depth
    return large(depth - 1) if depth else time.sleep(1e-5)

sampler = threading.Thread(target=sample, args=[threading.get_ident()])
gc.callbacks.append(as_a_slow_finalizer)
sampler.start()
while sampler.is_alive():
    small(20)
    large(20)
"""


def test_a_collection_that_lets_the_sampled_thread_go_on_crashes_nothing():
    assert python("-c", SAMPLED) == "sampled\n"


def test_a_child_that_is_forked_during_a_look_collects_garbage():
    before, looking, forked = gc.get_threshold(), threading.Event(), threading.Event()

    def look():
        with other_threads._no_collection():
            looking.set()
            forked.wait()

    (thread := threading.Thread(target=look)).start()
    looking.wait()
    if not (child := os.fork()):
        with other_threads._no_collection():
            pass
        os._exit(gc.get_threshold() != before)
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
    assert gc.get_threshold() == before
