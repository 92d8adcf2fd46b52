import threading

import pytest

from jaxtilt.experiments.common import background, journal


@pytest.mark.parametrize("is_short", [True, False])
def test_only_short_work_gets_a_thread_and_both_keep_the_journal(is_short, monkeypatch):
    def work():
        return threading.current_thread(), journal.current()

    monkeypatch.setattr(background, "lanes", lambda: 2)
    with journal.kept() as record, background.meanwhile(work, is_short=is_short) as value:
        thread, seen = value()
    assert seen is record and (thread is threading.current_thread()) != is_short
