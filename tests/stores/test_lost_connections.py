"""The loss of one server among several, or of one connection."""

import os

import pytest

from ratelimit_window import Limit
from ratelimit_window.stores import StoreError, StoreOptions, Window
from ratelimit_window.stores.cache import CacheStore
from tests.support import servers
from tests.support.servers import Memcached, MemcachedByPylibmc, Redis, wait_until

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("changes")]
MEMCACHED = Memcached, MemcachedByPylibmc


def test_one_dead_shard_leaves_the_others_in_use(settings):
    with Redis() as alive, Redis() as dead:
        sharded = {"CLIENT_CLASS": "django_redis.client.ShardClient"}
        settings.CACHES = {"default": servers.redis_cache([alive.url, dead.url], **sharded)}
        limit = Limit("1/h", name="a")
        assert all(limit.hit(number) for number in range(40))
        kept = alive("DBSIZE")
        dead.kill()
        assert sum(not limit.hit(number) for number in range(40)) == kept > 0


def test_counts_survive_a_sentinel_failover(settings, changes):
    with servers.sentinel_group() as (primary, replica, _, cache):
        settings.CACHES = {"default": cache}
        limit = Limit("9/h", name="a")
        limit.hit(cost=5)
        wait_until(lambda: replica("DBSIZE"))
        primary.kill()
        assert limit.hit()
        wait_until(lambda: changes == [False, True], 60)
        assert limit.hit().remaining == 3


def test_counts_survive_the_loss_of_a_cluster_primary(settings, changes):
    with servers.cluster(replicas=True) as nodes:
        settings.CACHES = {"default": nodes[0].cache()}
        limit = Limit("9/h", name="a")
        assert all(limit.hit(number, cost=5) for number in range(30))
        wait_until(lambda: nodes[3]("DBSIZE") == nodes[0]("DBSIZE"))
        nodes[0].kill()
        assert all(limit.peek(number) for number in range(30))
        wait_until(lambda: changes == [False, True], 60)
        wait_until(lambda: {limit.peek(number).remaining for number in range(30)} == {4})


@pytest.mark.parametrize("kind", MEMCACHED)
@pytest.mark.parametrize("dead", [0, 1])
def test_any_dead_memcached_server_is_noticed_and_frees_no_one(settings, kind, dead):
    charges = [(Window("a", 1, 3_600_000), str(number), 1) for number in range(30)]
    with kind() as one, kind() as two:
        locations = [server.cache()["LOCATION"] for server in (one, two)]
        settings.CACHES = {"default": one.cache() | {"LOCATION": locations}}
        store = CacheStore(StoreOptions())
        store.hit(charges)
        (one, two)[dead].kill()
        answers = set()
        for charge in charges:
            try:
                answers.add("refused" if store.hit([charge], peek=True)[0][1] else "admitted")
            except StoreError:
                answers.add("error")
        assert answers == {"refused", "error"}
        assert store.status().problem
        store.close()


@pytest.mark.parametrize("kind", MEMCACHED)
def test_an_idle_connection_that_memcached_closed_is_no_outage(
    settings, changes, monkeypatch, kind
):
    with kind() as server:
        settings.CACHES = {"default": server.cache()}
        limit = Limit("9/h", name="a")
        limit.hit()
        server.kill()
        server.start()
        monkeypatch.setattr("ratelimit_window.stores.cache.servers._TRUSTED_IDLE", 0)
        assert (limit.hit().remaining, changes) == (8, [])


@pytest.mark.parametrize("kind", MEMCACHED)
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_leaves_the_parents_connection_alone(settings, changes, kind):
    with kind() as server:
        settings.CACHES = {"default": server.cache()}
        limit = Limit("1/h", name="a")
        limit.hit()
        if not (child := os.fork()):
            os._exit(0)
        os.waitpid(child, 0)
        assert (bool(limit.hit()), changes) == (False, [])
