"""An explorer's clicks run in another thread than the cell that made it."""

import gkviz as gk


def test_a_click_uses_the_device_and_stream_of_the_cell(stand_in):
    cuda, seen = stand_in.cuda, []
    with cuda.Device(1), cuda.Stream() as stream:
        worker = gk.explore(lambda x: x + 1, gk.spec(3))._worker
    worker.submit(lambda: seen.append((cuda.runtime.getDevice(), cuda.get_current_stream())))
    while worker.collect() is not None:
        pass
    assert seen == [(1, stream)]
    assert (cuda.runtime.getDevice(), cuda.get_current_stream().ptr) == (0, 0)
