from octavo.cli import main


def test_demo_reports_all_three_engines(capsys):
    assert main(["demo"]) == 0
    text = capsys.readouterr().out.lower()
    assert "75.6 mb" in text
    assert all(word in text for word in ("float", "stock", "octavo", "db"))
