"""The process in each cluster: promotions in, statuses out."""
