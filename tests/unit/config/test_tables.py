from tools import settings_table


def test_the_manual_matches_the_tables():
    assert settings_table.PAGE.read_text() == settings_table.render(), (
        "run `python -m tools.settings_table`"
    )
