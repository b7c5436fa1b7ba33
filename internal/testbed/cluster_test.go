package testbed_test

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/internal/testbed"
)

func startCluster(t *testing.T, opts ...testbed.Option) (*testbed.Cluster, *redis.ClusterClient) {
	t.Helper()
	t.Parallel()
	c := testbed.Start(t, testbed.StartCluster, opts...)
	rdb := redis.NewClusterClient(c.Options())
	t.Cleanup(func() { _ = rdb.Close() })
	return c, rdb
}

func shardOf(t *testing.T, c *testbed.Cluster, key string) (primary, replica *testbed.Node) {
	t.Helper()
	primary, err := c.PrimaryOf(t.Context(), key)
	check(t, err)
	replicas, err := c.ReplicasOf(t.Context(), primary)
	check(t, err)
	equal(t, "replicas", len(replicas), 1)
	return primary, replicas[0]
}

func TestClusterIsCompleteFromTheStart(t *testing.T) {
	c, rdb := startCluster(t, testbed.WithReplicas(2), testbed.WithNodeTimeout(15*time.Second))
	ctx := t.Context()
	for _, n := range c.Nodes() {
		slots, err := n.Client().ClusterSlots(ctx).Result()
		check(t, err)
		equal(t, "ranges", len(slots), 3)
		for _, r := range slots {
			equal(t, "nodes in a shard", len(r.Nodes), 3)
		}
	}

	before, err := c.CommandStats(ctx)
	check(t, err)
	for _, n := range c.Nodes()[:3] {
		key, err := c.KeyOn(ctx, n, "k")
		check(t, err)
		equal(t, "acknowledgements", acks(t, n, key), 2)
	}
	after, err := c.CommandStats(ctx)
	check(t, err)
	equal(t, "SET calls", after.Since(before)["set"], 3)
	keys, err := c.Keys(ctx, "*")
	check(t, err)
	equal(t, "keys", len(keys), 3)

	for _, key := range []string{"", "a", "{a}b", "{}a", "}a{b", "a{{b}}", "\x00\xff"} {
		equal(t, "slot of "+key, int64(testbed.Slot(key)), rdb.ClusterKeySlot(ctx, key).Val())
	}
}

func TestClusterFailsOverAndTakesNodesBack(t *testing.T) {
	c, rdb := startCluster(t, testbed.WithNodeTimeout(2*time.Second))
	ctx := t.Context()
	first, second := shardOf(t, c, "k")
	check(t, rdb.Set(ctx, "k", "v", 0).Err())

	check(t, c.Failover(ctx, second))
	primary, replica := shardOf(t, c, "k")
	equal(t, "shard after Failover", [2]*testbed.Node{primary, replica}, [2]*testbed.Node{second, first})

	check(t, second.Kill(ctx))
	check(t, c.WaitHealthy(ctx))
	equal(t, "value after Kill", first.Client().Get(ctx, "k").Val(), "v")

	check(t, second.Restart(ctx))
	check(t, c.WaitHealthy(ctx))
	equal(t, "id after Restart", second.Client().ClusterMyID(ctx).Val(), second.ID())
	equal(t, "acknowledgements", acks(t, first, "k"), 1)
}

func TestSlotMigratesInSteps(t *testing.T) {
	c, rdb := startCluster(t, testbed.WithTLS(), testbed.WithPassword("secret"))
	ctx := t.Context()
	check(t, rdb.MSet(ctx, "{k}moved", 1, "{k}left", 2).Err())

	m, err := c.BeginMigration(ctx, testbed.Slot("k"), nil)
	check(t, err)
	check(t, m.MoveKeys(ctx, "{k}moved"))
	check(t, c.WaitHealthy(ctx))
	if err := m.From.Client().Get(ctx, "{k}moved").Err(); !redis.HasErrorPrefix(err, "ASK") {
		t.Fatalf("GET of a moved key: %v", err)
	}
	equal(t, "key left behind", m.From.Client().Get(ctx, "{k}left").Val(), "2")

	check(t, m.Finish(ctx))
	primary, _ := shardOf(t, c, "k")
	equal(t, "owner", primary, m.To)
	equal(t, "keys on the target", m.To.Client().Exists(ctx, "{k}moved", "{k}left").Val(), 2)
}

func TestClusterWideFaults(t *testing.T) {
	c, rdb := startCluster(t, testbed.WithReplicas(0))
	ctx := t.Context()
	sha, err := rdb.ScriptLoad(ctx, "return 1").Result()
	check(t, err)
	check(t, c.ScriptFlush(ctx))
	for _, n := range c.Nodes() {
		equal(t, "script cached", n.Client().ScriptExists(ctx, sha).Val()[0], false)
	}

	sub := rdb.Subscribe(ctx, "channel")
	defer sub.Close()
	_, err = sub.Receive(ctx)
	check(t, err)
	check(t, c.KillConnections(ctx, testbed.PubSub))
	if _, err := sub.ReceiveTimeout(ctx, 5*time.Second); err == nil || strings.Contains(err.Error(), "timeout") {
		t.Errorf("Receive on a killed connection: %v", err)
	}

	// One proxy covers the nodes that the client finds by itself.
	p := testbed.StartProxy(t)
	proxied := redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs()[:1], Dialer: p.Dial, ContextTimeoutEnabled: true})
	defer proxied.Close()
	near, err := c.KeyOn(ctx, c.Nodes()[0], "k")
	check(t, err)
	far, err := c.KeyOn(ctx, c.Nodes()[2], "k")
	check(t, err)
	check(t, proxied.Set(ctx, far, 1, 0).Err())
	p.Blackhole(c.Addrs()[2])
	check(t, proxied.Set(ctx, near, 1, 0).Err())
	if proxied.Get(briefly(t), far).Err() == nil {
		t.Error("a black-holed node answered")
	}
}
