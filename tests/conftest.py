from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The longest file starts first, so that the other worker has the rest to do meanwhile."""
    items.sort(key=lambda item: item.path.name != "test_commands.py")
