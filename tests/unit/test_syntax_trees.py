import gc
import time
from concurrent.futures import ThreadPoolExecutor

from resilience.engine.syntax_trees import syntax_tree


def test_threads_can_parse_at_once_while_the_garbage_collector_switches_between_them():
    def parse_at(depth):
        return parse_at(depth - 1) if depth else len(syntax_tree(__file__).body)

    threshold = gc.get_threshold()
    gc.callbacks.append(lambda *_: time.sleep(0.0001))
    gc.set_threshold(50)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(parse_at, range(20))) == {5}
    finally:
        gc.set_threshold(*threshold)
        gc.callbacks.pop()
