import pytest

from sci_reroute.api.answer import Answer


@pytest.fixture
def blank_reports(monkeypatch):
    """Drawing a report takes longer than all else in these runs, and one test draws a real one."""
    monkeypatch.setattr(Answer, "report", lambda self, path, **options: path.write_text("report"))
