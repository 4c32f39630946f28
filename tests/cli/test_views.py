"""What the commands print."""

from cli.views import age


def test_an_age_is_in_the_largest_unit_that_fits():
    ages = [age(seconds) for seconds in (-5, 0.2, 59.2, 59.6, 3599.2, 3600, 86_399, 200_000)]
    assert ages == ["1s", "1s", "59s", "1m", "59m", "1h", "23h", "2d"]
