"""A row is a module here with `async def measure(bench: Bench) -> list[Result]`, and a line below."""

# In the order in which they run. Neighbours that need the same services share them.
ROWS: tuple[str, ...] = ()
