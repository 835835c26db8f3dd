"""The web page: HTML made from the views, which a small script keeps up to date."""
