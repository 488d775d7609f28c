"""The templates of the pages and the card. Every value is escaped unless it is `Markup`."""

import html
import re
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from earsmith.console import duration
from earsmith.errors import UserError
from earsmith.scoring.metric import rate_label, rates_in


def check_page_place(path: Path, kind: str) -> None:
    """Refuse to overwrite anything but an earlier page of this kind."""
    if path.is_file():
        with path.open("rb") as file:
            if f"earsmith {kind}</title>".encode() in file.read(2_000):
                return
    if path.exists():
        raise UserError(f"{path} exists, and is no {kind}. Give -o another name.")


def render(template: str, /, **values: object) -> str:
    is_html = template.endswith(".html")
    environment = Environment(
        loader=PackageLoader("earsmith", ""),
        autoescape=is_html,
        finalize=None if is_html else _as_markdown_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "duration": duration,
        "label": rate_label,
        "rates": rates_in,
        "number": "{:,}".format,
        "percent": "{:.1%}".format,
        "counted": lambda counts: (
            ", ".join(f"{n:,} {name}" for name, n in counts.items()) or "none"
        ),
    }
    text = environment.get_template(f"release/templates/{template}.j2").render(**values)
    return text.encode(errors="replace").decode()  # A file's name may not be UTF-8.


def _as_markdown_text(value: object) -> str:
    if isinstance(value, Markup):
        return str(value)
    text = html.escape(" ".join(str(value).split()), quote=False)
    return re.sub(r"[\\`*\[\]|~$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", text)
