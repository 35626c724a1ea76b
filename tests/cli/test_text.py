"""Tables in a terminal show users' text as it is."""

from distroc.cli.output.text import say_table


def test_a_table_is_plain_and_unwrapped_in_any_terminal(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    long_name = "a b " * 60 + "c"
    say_table([["", "[bold]x[/] :cat:", long_name], ["猫\x1b", 1, ""], ["dog", 22, "z"]])
    assert capsys.readouterr().out.splitlines() == [
        f"           [bold]x[/] :cat:   {long_name}",
        f"  猫\\x1b   {'1':>16}",
        f"  dog      {'22':>16}   {'z':>241}",
    ]
