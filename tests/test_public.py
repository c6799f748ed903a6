from tools import generate, surface


def test_generated_pages_are_current():
    for name, text in generate.pages().items():
        assert (generate.ROOT / name).read_text("utf-8") == text, "run make docs"


def test_every_flag_has_a_help_line():
    groups = [*map(surface.setting_groups, generate.RECIPES), surface.ENVIRONMENT_GROUPS]
    fields = [field for own in groups for field in surface.settings(own).values()]
    assert [field.name for field in fields if not field.metadata.get("help")] == []
    assert [
        each.dest for parser in surface.commands().values() for each in surface.flags(parser) if not each.help
    ] == []
