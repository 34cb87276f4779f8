"""Shows the graph: as a picture, in a notebook, and in the web console. Nothing here runs stored code."""


def display_in_notebooks(*types: type) -> None:
    """Their layers lie below this one, so the types get their display from here. It is imported on first use."""

    def as_html(shown: object) -> str | None:
        from dataflow.web.notebook import html

        return html(shown)

    for each in types:
        each._repr_html_ = as_html  # type: ignore[attr-defined]
