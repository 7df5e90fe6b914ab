"""Sphinx's settings for `make docs`. The site's root is the repository's, so a link works in both."""

#: The sidebar. It is added at build time, because a Git host would show it as text.
NAVIGATION = {
    "README": {
        "Learn": "docs/terms notebooks/README",
        "Analyse scans": "docs/command-line docs/formats docs/masks docs/preparing docs/tagging",
        "Build models": "docs/models docs/checking docs/covariates docs/populations docs/potts",
        "Methods": "docs/default-model docs/samplers docs/tracker",
        "Look up": "docs/accuracy docs/speed docs/limits docs/api CHANGELOG",
    },
    "notebooks/README": {"Lessons": "[0-9]* solutions/*"},
}

project = html_title = "cardiobayes"
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "notebooks/**.md", "notebooks/**.ipynb"]
exclude_patterns = ["**/.ipynb_checkpoints"]

extensions = ["myst_nb", "sphinx-mathjax-offline"]  # the second copies MathJax in, so no network is needed
myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 4
nb_execution_mode = "off"  # the saved outputs are shown
smartquotes = False  # it would turn --out into a dash

html_theme = "furo"
html_show_copyright = False


def add_navigation(app, page, source):
    for caption, pages in NAVIGATION.get(page, {}).items():
        options = ["```{toctree}", f":caption: {caption}", ":hidden:", ":glob:", ":titlesonly:"]
        source[0] += "\n".join(["\n", *options, *pages.split(), "```"])


def setup(app):
    app.connect("source-read", add_navigation)
