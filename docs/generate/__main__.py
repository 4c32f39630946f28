from docs.generate import PAGES, all_sections, filled

sections = all_sections()
for page in PAGES.glob("*.md"):
    before = page.read_text(encoding="utf-8")
    if (after := filled(before, sections)) != before:
        page.write_text(after, encoding="utf-8")
        print(f"updated docs/{page.name}")
