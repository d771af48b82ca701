from support.cli import SAMPLES


def test_it_opens_at_the_first_divergence(cli):
    lines = cli("show", SAMPLES / "two_models", "--context", 1).out.splitlines()
    assert lines[1].split() == ["call", "ranks", "0,2", "(even)", "ranks", "1,3", "(odd)"]
    assert ["[swapped]" in line for line in lines[2:]] == [False, True, True]


def test_a_cycle_shows_each_ranks_last_calls(cli):
    last = cli("show", SAMPLES / "even_odd").out.splitlines()[-1]
    assert "group 1:0-3 (statistics) #0" in last
    assert "group default #3" in last


def test_filters(cli):
    lines = cli("show", SAMPLES / "healthy", "--ranks", "1-2", "--op", "barrier").out.splitlines()
    assert (lines[1], len(lines)) == ("ranks 1,2", 3)
    assert "no call matches" in cli("show", SAMPLES / "healthy", "--op", "send").out
    assert (
        cli("show", SAMPLES / "healthy", "--seq", 7, "--context", 0).out.splitlines()[2][0] == "7"
    )


def test_a_bad_filter_names_the_choices(cli):
    assert "Give one of: default" in cli("show", SAMPLES / "healthy", "--group", "x").err
    assert "only ranks 0-3" in cli("show", SAMPLES / "healthy", "--ranks", "9").err
    assert cli("show", SAMPLES / "healthy", "--ranks", "a").status == 2
