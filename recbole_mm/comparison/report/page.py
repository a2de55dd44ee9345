"""The report as one HTML file that loads nothing and runs nothing."""

from base64 import b64encode
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from recbole_mm.io.results import doubt_about_epoch


def render(**content: Any) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"base64": lambda data: b64encode(data).decode(), "doubt": doubt_about_epoch}
    return environment.from_string(Path(__file__).with_name("report.html.jinja").read_text("utf-8")).render(content)
