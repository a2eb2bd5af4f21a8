"""Reads a response as a person would: a page as its words, and a CSV download as its rows."""

import csv
import io
import re
from html import unescape

from django.utils.html import strip_tags


def words(response):
    assert response.status_code == 200
    return re.sub(r"\s+", " ", unescape(strip_tags(response.text)))


def rows(response):
    return list(csv.DictReader(io.StringIO(response.getvalue().decode("utf-8-sig"))))
