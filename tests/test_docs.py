import pytest

from docs.generate import PAGES, all_sections, filled


@pytest.mark.parametrize("page", sorted(PAGES.glob("*.md")), ids=lambda page: page.name)
def test_generated_parts_match_the_code(page):
    text = page.read_text(encoding="utf-8")
    assert text.count("<!-- generated:") == text.count("<!-- end -->")
    assert text == filled(text, all_sections()), "run `make docs`"


def test_only_what_is_marked_is_replaced():
    page = "kept\n<!-- generated: a -->\n{}\n<!-- end -->\nkept too\n"
    assert filled(page.format("stale"), {"a": "fresh\n"}) == page.format("fresh")
