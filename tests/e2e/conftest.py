import pytest
from harness import Deployment
from scripted import Source

pytest_plugins = [
    "databases",
    "fleet",
    "quarter",
    "sql_corpora",
    "stand_in",
    "web_service",
    "workload",
]


@pytest.fixture
def deployment(tmp_path):
    deployment = Deployment(tmp_path)
    yield deployment
    if deployment.process:
        deployment.stop()


@pytest.fixture
def source():
    source = Source()
    yield source
    source.close()
