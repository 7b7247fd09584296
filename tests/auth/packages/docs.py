from tests.support.servers import ROOT


def recipe(heading):
    """What the first example for allauth under this heading of docs/recipes.md defines."""
    section = (ROOT / "docs/recipes.md").read_text().split(f"# {heading}\n")[1]
    names = {}
    exec(section.split(", with allauth\n")[1].split("```")[0], names)
    return names
