"""A hook for MkDocs. The site is laid out as the repository is, so each link works in both."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parents[1]
PUBLISHED = "*.md", "*.cff", "LICENSE", "docs/**/*.md", "docs/figures/*"
PUBLISHED_EXAMPLES = [f"examples/**/*.{kind}" for kind in ("md", "py", "yaml", "sbatch")]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    theirs = [file for file in files if file.src_dir != config.docs_dir]
    paths = {path for each in (*PUBLISHED, *PUBLISHED_EXAMPLES) for path in ROOT.glob(each)}
    names = sorted(path.relative_to(ROOT).as_posix() for path in paths)
    ours = (
        File(name, str(ROOT), config.site_dir, False, inclusion=InclusionLevel.INCLUDED)
        for name in names
    )
    return Files([*theirs, *ours])
