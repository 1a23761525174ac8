import gc

from berth.runtime.collector import YoungCollector


def test_objects_that_replace_others_do_not_stay_young():
    collector, live = YoungCollector(), [[] for _ in range(20_000)]
    gc.collect()
    for index in range(len(live)):
        live[index] = []

    def young():
        return len({*map(id, gc.get_objects(0) + gc.get_objects(1))} & {*map(id, live)})

    gc.disable()
    try:
        collector.note_work(0.2)
        assert young() > 10_000
        collector.note_work(0.2)
        assert young() == 0
    finally:
        gc.enable()
