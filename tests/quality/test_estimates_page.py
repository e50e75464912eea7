"""Test the page of `estimate --report` on literal totals."""

import re
from pathlib import Path

import numpy as np

from hierlib.quality.difference_estimator import Totals
from hierlib.quality.estimates import Estimates
from hierlib.taxonomy.categories import Categories


def render_page(taxonomy, total=100, margin=10, machine_total=105, domains=("North",)):
    """Render a page on which every top-level code of every domain has the interval `total` ± `margin`."""
    categories = Categories.from_taxonomy(taxonomy, 1, "uncodable")
    values = [total, max(total - margin, 0), total + margin, margin / 2, machine_total, total, total]
    arrays = [np.full((len(domains), len(categories)), float(value)) for value in values]
    totals = Totals(*arrays, 1000, 1000, 0, 50, 50)
    return Estimates(totals, categories, domains, "region", None, "scored", None, Path(), ["shops/1"]).to_html()


def test_narrow_intervals_show_the_count_error(taxonomy):
    page = render_page(taxonomy)
    assert "inside every interval" in page
    assert "+5%" in page
    assert "uncertain" not in page


def test_intervals_wider_than_their_totals_give_a_warning(taxonomy):
    page = render_page(taxonomy, margin=60)
    assert "The sample is too small" in page
    assert "inside every interval" not in page
    assert "+5%" not in page


def test_count_outside_a_wide_interval_is_highlighted(taxonomy):
    assert 'warn">+100%' in render_page(taxonomy, margin=60, machine_total=200)
    assert 'warn">too high' in render_page(taxonomy, total=0)


def test_domains_are_in_natural_order_with_the_missing_value_last(taxonomy):
    page = render_page(taxonomy, domains=["7", "Area 10", "Area 2", None])
    assert re.findall("<h2>region: (.*)</h2>", page) == ["7", "Area 2", "Area 10", "(missing)"]
