"""A bar of parts. It is SVG, whose sizes are attributes: the content security policy allows no inline style."""

from collections.abc import Sequence

from django.utils.html import format_html, format_html_join

# One error among 10,000 trials must still show.
_SMALLEST_SHARE = 0.006


def bar(parts: Sequence[tuple[str, float]], label: str) -> str:
    """Each part is a CSS class, which gives its colour, and a size."""
    total = sum(size for _, size in parts) or 1
    shares = [max(size / total, _SMALLEST_SHARE) for _, size in parts]
    scale, left, rectangles = 100 / (sum(shares) or 1), 0.0, []
    for (look, _), share in zip(parts, shares, strict=True):
        rectangles.append((look, f"{left:.2f}", f"{share * scale:.2f}"))
        left += share * scale
    drawn = format_html_join("", '<rect class="{}" x="{}%" width="{}%" height="100%"/>', rectangles)
    return format_html('<svg class="bar" role="img" aria-label="{}">{}</svg>', label, drawn)
