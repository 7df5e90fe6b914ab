"""Self-contained HTML reports. A command's template extends `templates/base.html`."""

import base64
import io
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup
from matplotlib.figure import Figure

from .cores import spread
from .output import replace_file


def write_report(folder: Path, template: str, summary: dict[str, Any], **context: Any) -> None:
    """Render `workflows/templates/<template>` to `folder/report.html`. All text is escaped.

    `summary` is what `write_summary` returned or `read_summary` read. For `cardiobayes report`, each
    command's `pipeline` module has a `redraw(folder)` that calls this from the saved files alone.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cardiobayes.workflows"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    replace_file(
        folder / "report.html", environment.get_template(template).render(summary=summary, **context)
    )


def draw_figures(contexts: list[dict[str, Any]], cores: int | None) -> None:
    """Replace each `partial` in the template's `contexts` by the figure that it draws.

    Of a given number of `cores`, one is left for saving the draws.
    """
    places = [(each, name) for each in contexts for name, job in each.items() if isinstance(job, partial)]
    figures = spread([each[name] for each, name in places], cores and max(cores - 1, 1))
    for (each, name), figure in zip(places, figures, strict=True):
        each[name] = figure


def new_figure(width: float, height: float) -> Figure:
    """A figure of this size in inches that needs no pyplot, no screen and no closing.

    Give its axes fixed margins: fitting them to the labels would draw every panel twice.
    """
    return Figure(figsize=(width, height))


def embed_figure(figure: Figure, description: str, dpi: int = 100) -> Markup:
    """An `<img>` that holds the figure. `description` is read out in place of it."""
    buffer = io.BytesIO()
    figure.savefig(
        buffer, format="png", dpi=dpi, metadata={"Software": None}, pil_kwargs={"compress_level": 3}
    )
    return embed_image(buffer.getvalue(), "image/png", description)


def embed_image(data: bytes, media_type: str, description: str) -> Markup:
    """An `<img>` that holds an encoded image, such as an animation in "image/webp" or "image/gif"."""
    encoded = base64.b64encode(data).decode()
    return Markup('<img src="data:{};base64,{}" alt="{}">').format(media_type, encoded, description)
