"""Answers as HTML pages that load nothing. A page carries data, and its script draws what is in view."""

from numafit.render.page.plan import plan_page

__all__ = ["plan_page"]
