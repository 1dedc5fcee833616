"""A percentage is short, and never says that a target is met when it is missed."""

from resilience.percentages import exact_percent, format_percent


def test_a_percentage_is_never_rounded_to_all_or_nothing_or_given_an_exponent():
    shares = (0, 0.95, 1, 7 / 27, 0.9995, 0.99999, 0.9999996, 0.000001, -9_999)
    texts = ["0%", "95%", "100%", "25.9%", "99.95%", "99.999%", "99.99996%", "0.0001%", "-999,900%"]
    assert [*map(format_percent, shares)] == texts


def test_a_share_stays_on_its_own_side_of_its_target():
    pairs = ((0.94996, 0.95), (0.9526, 0.9527), (0.95, 0.95), (7 / 27, 0.95))
    assert [format_percent(*pair) for pair in pairs] == ["94.996%", "95.26%", "95%", "25.9%"]


def test_a_share_that_a_person_has_set_keeps_its_digits():
    assert [*map(exact_percent, (0.9525, 0.07, 0.123456))] == ["95.25%", "7%", "12.3456%"]
