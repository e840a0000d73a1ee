"""Writes the keys in docs/json.md from the Rust types that are serialised."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/json.md"
MARK = "<!-- scripts/json_keys.py writes the rest. -->\n"
CRATES = ["record", "analysis", "infer", "findings", "summary", "model"]
SECTIONS = {
    "A run": "summary/Summary",
    "A comparison": "summary/Comparison",
    "A sweep": "summary/Sweep",
    "A history": "summary/History",
    "requests.jsonl": "record/Request",
    "log.jsonl": "record/Entry",
    "model.json": "model/Model",
}
# The page's opening describes these.
PLAIN = {"Distribution", "Statistics", "Tally"}
# These patterns rely on rustfmt's layout.
ITEM = re.compile(r"^((?:#\[.*\]\n)+)pub (struct|enum) (\w+)[^{;\n]*\{\n([\s\S]*?)^\}", re.M)
MEMBER = re.compile(r"((?:^ *(?:///|#\[).*\n)*)^ *(?:pub(?:\(\w+\))? )?(?:r#)?(\w+)(.*)", re.M)


@dataclass(frozen=True)
class Item:
    path: Path
    crate: str
    name: str
    tags: tuple[str, ...]
    body: str


def objects() -> Iterator[Item]:
    """The types that become JSON objects."""
    for crate in CRATES:
        for path in sorted((ROOT / "crates" / crate / "src").rglob("*.rs")):
            text = path.read_text()
            for attributes, kind, name, body in ITEM.findall(text):
                is_serialised = "Serialize" in attributes or f"impl Serialize for {name} " in text
                if is_serialised and (kind == "struct" or "tag =" in attributes):
                    tags = re.findall('tag = "(.*?)"', attributes)
                    yield Item(path, crate, name, tuple(tags), body)


class Page:
    def __init__(self) -> None:
        self.objects = list(objects())
        self.places: dict[Item, str] = {}

    def named_in(self, written: str, user: Item) -> Item | None:
        """The first of our types in `written`. Of two with one name, the nearer."""
        for name in re.findall(r"\w+", written):
            if alike := [item for item in self.objects if item.name == name]:
                return min(alike, key=lambda own: (own.path != user.path, own.crate != user.crate))
        return None

    def members(self, item: Item) -> Iterator[tuple[str, Item | None]]:
        yield from ((f"`{tag}`", None) for tag in item.tags)
        for above, name, written in MEMBER.findall(item.body):
            inner = self.named_in(written, item)
            renamed = re.search('rename = "(.*?)"', above)
            # `Requests` serialises itself by hand, without `known`.
            if "serde(skip)" in above or "serde(other)" in above or name == "known":
                continue
            if name[0].isupper():
                yield "**" + re.sub("(?<=.)([A-Z])", r"-\1", name).lower() + "**", None
                yield from self.members(inner) if inner else []
            elif inner and "flatten" in above and inner.name == "Summary":
                yield "and the keys of a run", None
            elif inner and "flatten" in above:
                yield from self.members(inner)
            else:
                yield f"`{renamed[1] if renamed else name}`", inner

    def lines(self, item: Item, path: str, title: str) -> Iterator[str]:
        self.places[item] = f"`{path}`" if path else title
        words: list[str] = []
        nested: list[str] = []
        for key, inner in self.members(item):
            if inner and inner.name not in PLAIN and inner not in self.places:
                nested += self.lines(inner, f"{path}.{key.strip('`')}".lstrip("."), title)
            elif inner and inner.name not in PLAIN:
                key += f" (as {self.places[inner]})"
            words.append(key)
        yield f"- {f'In `{path}`' if path else 'At the top'}: {', '.join(words)}"
        yield from nested

    def section(self, title: str, root: str) -> str:
        item = next(item for item in self.objects if f"{item.crate}/{item.name}" == root)
        return f"\n## {title}\n\n" + "\n".join(self.lines(item, "", title.lower())) + "\n"


def fresh_page() -> str:
    page, opening = Page(), PAGE.read_text().split(MARK)[0]
    return opening + MARK + "".join(page.section(*section) for section in SECTIONS.items())


if __name__ == "__main__":
    PAGE.write_text(fresh_page())
