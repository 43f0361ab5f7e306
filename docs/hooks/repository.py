"""Pages are written to be read in the repository. This makes them, and their links, work on the site too."""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]
TOP_PAGES = {"index.md": "README.md", "changelog.md": "CHANGELOG.md", "contributing.md": "CONTRIBUTING.md"}
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")


def on_config(config):
    guides = next(part["How-to guides"] for part in config.nav if "How-to guides" in part)
    listed = str(config.nav)
    guides += [page.name for page in sorted(ROOT.glob("docs/*.md")) if repr(page.name) not in listed]


def on_files(files, config):
    for uri, name in TOP_PAGES.items():
        files.append(File.generated(config, uri, abs_src_path=str(ROOT / name)))


def on_page_markdown(markdown, page, config, files):
    uri = page.file.src_uri
    folder = posixpath.dirname(TOP_PAGES.get(uri, f"docs/{uri}"))
    homes = {name: home for home, name in TOP_PAGES.items()}

    def on_the_site(link):
        target = posixpath.normpath(posixpath.join(folder, link[0]))
        if target.startswith("docs/") or target in homes:
            home = homes.get(target, target.removeprefix("docs/"))
        elif (ROOT / target).is_file():  # Such as a job file or a benchmark's results.
            home = f"repository/{target}"
            if files.get_file_from_path(home) is None:
                files.append(File.generated(config, home, abs_src_path=str(ROOT / target)))
        else:
            return link[0]  # The strict build reports it.
        return posixpath.relpath(home, posixpath.dirname(uri) or ".")

    return LINK.sub(on_the_site, markdown)
