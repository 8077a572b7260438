"""A pytest plug-in for a board's environment: it leaves out the tests that train a network."""

_TRAINED = {"run", "detector_run", "tiny_guide"}


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if _TRAINED.isdisjoint(item.fixturenames)]
