package cluster_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redbaton/redbaton/internal/testbed"
)

// These tests try to make a client believe that it has no replica to wait for,
// while one that could be promoted is missing its writes.

// The client asks the old primary about its replicas just as that learns of its
// successor. It then has none, which must not pass for having nobody to wait for.
func TestGrantOfADemotedPrimaryDoesNotCount(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), scriptedCluster(t)
	primary, replica := shardOf(s, struckName)
	a, proxy := s.proxied()
	tokenOf(t, a, struckName)
	must(t, s.cluster.WaitHealthy(ctx))

	must(t, replica.CutReplication(ctx))
	var written bool
	question := proxy.HoldRequest(func(r testbed.Request) bool {
		written = written || r.Is("evalsha")
		return written && r.Server == primary.Addr() && r.Is("cluster") && r.Contains("nodes")
	})
	result := spawn(func() error {
		_, _, err := a.Mutex(struckName).TryLock(ctx, 3*time.Second, 0)
		return err
	})
	must(t, question.Wait(ctx))
	// The client must hear of the new primary from nobody else.
	proxy.Blackhole(slices.DeleteFunc(s.cluster.Addrs(), func(addr string) bool { return addr == primary.Addr() })...)
	must(t, replica.Takeover(ctx))
	must(t, primary.WaitRole(ctx, "slave"))
	_ = question.Deliver(ctx) // the demotion may have closed its connection
	if receive(t, result) == nil {
		t.Fatal("a grant counted that the new primary never saw")
	}
}

// withFailedReplica returns a cluster that has flagged the replica of struckName as failed.
func withFailedReplica(t *testing.T) (s *site, primary, replica *testbed.Node) {
	t.Helper()
	ctx, s := t.Context(), ownCluster(t, testbed.WithNodeTimeout(2*time.Second), testbed.WithConfig("cluster-replica-no-failover yes"))
	primary, replica = shardOf(s, struckName)
	must(t, replica.Kill(ctx))
	for _, n := range s.cluster.Nodes() {
		testbed.Eventually(t, func(ctx context.Context) error {
			if n != replica && !strings.Contains(n.Client().ClusterNodes(ctx).Val(), "slave,fail,") {
				return errors.New("the replica is not flagged as failed")
			}
			return nil
		})
	}
	return s, primary, replica
}

func TestReturnedReplicaIsWaitedFor(t *testing.T) {
	t.Parallel()
	s, _, replica := withFailedReplica(t)
	ctx, c := t.Context(), s.client()
	tokenOf(t, c, struckName)

	// The client is idle while the replica is there.
	must(t, replica.Restart(ctx))
	must(t, s.cluster.WaitHealthy(ctx))
	must(t, replica.CutReplication(ctx))
	wantUnreplicated(t, c)
}

// A replica can come and go between two grants, however close they are. All that
// it leaves is another count of syncs, and a reset of the counts is as quick.
func TestClusterIsAskedAtOnceWhenAFailedReplicaMayBeBack(t *testing.T) {
	t.Parallel()
	s, primary, _ := withFailedReplica(t)
	ctx, c := t.Context(), s.client()
	tokenOf(t, c, struckName)

	must(t, primary.Client().ConfigResetStat(ctx).Err())
	heldLock(t, c, struckName)
	calls, err := primary.CommandStats(ctx)
	if must(t, err); calls["cluster|nodes"]+calls["cluster"] == 0 {
		t.Errorf("a grant counted without the cluster's word, after %v", calls)
	}
}

// Two short outages with a long gap must not add up to one that outlasts the grace period.
func TestEarlierOutageDoesNotCountAgainstAReplica(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), scriptedCluster(t)
	_, replica := shardOf(s, struckName)
	c := s.client()
	outage := func() {
		t.Helper()
		must(t, replica.CutReplication(ctx))
		wantUnreplicated(t, c)
		must(t, replica.RestoreReplication(ctx))
		must(t, s.cluster.WaitHealthy(ctx))
	}
	outage()
	time.Sleep(givenUp) // longer than the grace period, and the client is idle
	outage()
}

// A replica that has fallen behind the backlog keeps its old data until the new
// has arrived, and can be elected with it.
func TestReplicaInAFullResyncIsWaitedFor(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), scriptedCluster(t)
	primary, replica := shardOf(s, struckName)
	must(t, primary.Client().ConfigSet(ctx, "repl-diskless-sync-delay", "600").Err())
	must(t, primary.Client().ConfigSet(ctx, "repl-backlog-size", "1mb").Err()) // less than the ballast
	must(t, replica.CutReplication(ctx))
	for range 64 {
		must(t, primary.Client().Set(ctx, "{a}ballast", strings.Repeat("x", 64<<10), 0).Err())
	}
	must(t, replica.RestoreReplication(ctx))
	testbed.Eventually(t, func(ctx context.Context) error {
		info, err := primary.Info(ctx, "replication")
		if err == nil && !strings.Contains(info["slave0"], "state=wait_bgsave") {
			err = errors.New("no full resync has begun")
		}
		return err
	})
	wantUnreplicated(t, s.client())
}
