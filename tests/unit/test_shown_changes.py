from console.templatetags.display import around_difference
from resilience.repair.editing import FieldChange


def test_a_small_change_in_a_long_value_is_shown_and_the_rest_is_left_out():
    before, after = ("a" * 30_000 + amount + "z" * 30_000 for amount in ("10", "9999"))
    shown = around_difference(FieldChange("letter", before, after))
    assert shown.before == f"…{'a' * 60}10{'z' * 60}…"
    assert shown.after == f"…{'a' * 60}9999{'z' * 60}…"


def test_what_was_added_to_the_end_of_a_long_value_is_shown():
    shown = around_difference(FieldChange("letter", "a" * 500, "a" * 500 + "aab"))
    assert (shown.before, shown.after) == (f"…{'a' * 60}", f"…{'a' * 62}b")
