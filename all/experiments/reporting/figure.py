"""Imported only when something is drawn, since matplotlib is slow to load."""

import io

import matplotlib.figure


class Figure(matplotlib.figure.Figure):
    """Shows itself in a notebook, which a plain one does only once pyplot has been used."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()
