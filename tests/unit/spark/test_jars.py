import pytest

from tinybroker.spark.jars import Package, add_packages, note_fetched

BOTH = [Package.KAFKA, Package.S3]


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_ivy_is_asked_once_and_a_local_spark_does_not_copy_the_s3_jars():
    cache = add_packages(first := {}, BOTH, local=True)
    assert first["spark.jars.packages"].split(",") == [each.coordinates for each in BOTH]
    note_fetched(cache)
    assert add_packages({}, BOTH, local=True) == cache  # nothing had arrived

    (cache / "jars").mkdir(parents=True)
    (jar := cache / "jars/a.jar").touch()
    note_fetched(cache)
    add_packages(local := {}, BOTH, local=True)
    add_packages(on_cluster := {"spark.jars": "own.jar"}, BOTH, local=False)
    assert local == {"spark.driver.extraClassPath": str(jar)}
    assert on_cluster == {"spark.jars": f"own.jar,{jar.as_uri()}"}


def test_a_users_own_jar_is_used_in_place_of_ours():
    add_packages(settings := {"spark.jars": "/opt/hadoop-aws-3.4.1.jar"}, BOTH, local=True)
    assert settings["spark.jars.packages"] == Package.KAFKA.coordinates
