"""A row is a module here with `async def measure(bench: Bench) -> list[Result]`, and a line below."""

# In the order in which they run. Neighbours that need the same services share them.
ROWS = (
    *("one_image", "all_changed", "environments", "many_objects", "large_target", "many_apps", "idle_agent"),
    *("webhook", "over_https"),
    *("next_order", "status_rate", "command_start", "long_journal", "many_clusters", "idle_server"),
    *("large_environment", "large_views", "apps_and_clusters", "reconnect"),
)
