"""A hook for MkDocs: files outside docs/ that the manual links to become pages of the site.

So one link, such as `../CHANGELOG.md`, works both in the repository and on the site. They are put
below `repository/`. A link to a file that does not exist is left for MkDocs to report.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")
FOLDER = "repository/"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    docs = Path(config.docs_dir).resolve()
    unread, seen = list(docs.glob("*.md")), set()
    while unread:
        page = unread.pop()
        for link in LINK.findall(page.read_text(encoding="utf-8")):
            target = (page.parent / link).resolve()
            if target in seen or not is_elsewhere(target, docs):
                continue
            seen.add(target)
            text = target.read_text(encoding="utf-8")
            if target.suffix == ".md":
                unread.append(target)
            else:
                title = target.relative_to(docs.parent).as_posix()
                text = f"# {title}\n\n````{target.suffix[1:]}\n{text}````\n"
            files.append(File.generated(config, place(target, docs), content=text))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    docs, here = Path(config.docs_dir).resolve(), page.file.src_uri
    source = docs.parent / here.removeprefix(FOLDER) if here.startswith(FOLDER) else docs / here

    def on_the_site(link: re.Match[str]) -> str:
        target = (source.parent / link[0]).resolve()
        if not is_elsewhere(target, docs) and not target.is_relative_to(docs):
            return link[0]
        return Path(os.path.relpath(place(target, docs), Path(here).parent)).as_posix()

    return LINK.sub(on_the_site, markdown) if source.is_file() else markdown


def is_elsewhere(path: Path, docs: Path) -> bool:
    return path.is_file() and path.is_relative_to(docs.parent) and not path.is_relative_to(docs)


def place(path: Path, docs: Path) -> str:
    """Where a file of the repository is among the site's sources."""
    if path.is_relative_to(docs):
        return path.relative_to(docs).as_posix()
    return FOLDER + path.relative_to(docs.parent).as_posix().removesuffix(".md") + ".md"
