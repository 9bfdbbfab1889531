import gc
import os

from hypothesis import HealthCheck, settings

# Test modules import torch before the engine can set this, and spinning threads crawl on a busy machine.
os.environ.setdefault("GOMP_SPINCOUNT", "2000")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_collection_finish():
    # Every release of a model collects garbage, which would walk all that the tests have imported.
    gc.freeze()
