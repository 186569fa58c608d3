"""This package writes the report: its page, its figures and its tables, with small counts protected."""
