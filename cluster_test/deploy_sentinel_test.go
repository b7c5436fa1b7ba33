package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/internal/testbed"
)

func TestDeploySentinelForcedFailoverKeepsOneHolder(t *testing.T) {
	t.Parallel()
	// With one replica there are two primaries for a while, and neither has a replica.
	acrossSentinelFailover(t, testbed.Start(t, testbed.StartSentinel, testbed.WithNodeTimeout(redisNodeTimeout)),
		func(ctx context.Context, set *testbed.Sentinel, _ *testbed.Node) error {
			_, err := set.Failover(ctx)
			return err
		})
}

func TestIdleClientThatWaitsForNoReplicaAsksTheSentinelsAgain(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), ownSentinel(t, testbed.WithNodeTimeout(redisNodeTimeout))
	idle := s.client(redbaton.WithReplicaAck(false))
	tokenOf(t, idle, struckName)
	linger(ctx, 11*time.Second) // after which it no longer watches the primary
	_, err := s.sentinel.Failover(ctx)
	must(t, err)
	_, h := heldLock(t, s.client(redbaton.WithReplicaAck(false)), struckName)
	wantErr(t, idle.Mutex(struckName).TryDo(ctx, 0, noWork), redbaton.ErrNotAcquired)
	must(t, h.Release(ctx))
}

func TestDeploySentinelKilledPrimaryKeepsOneHolder(t *testing.T) {
	t.Parallel()
	acrossSentinelFailover(t, testbed.Start(t, testbed.StartSentinel, testbed.WithReplicas(2)),
		func(ctx context.Context, _ *testbed.Sentinel, primary *testbed.Node) error { return primary.Kill(ctx) })
}

// acrossSentinelFailover has each kind of Sentinel client keep one lock and
// contend for another while the primary is replaced.
func acrossSentinelFailover(t *testing.T, set *testbed.Sentinel, fail func(context.Context, *testbed.Sentinel, *testbed.Node) error) {
	s := newSite(t, nil, nil)
	byLatency := set.Options()
	byLatency.RouteByLatency = true
	// The lease outlasts a split vote among the Sentinels.
	lease := redbaton.WithWatchdog(2 * time.Minute)
	clients := []*redbaton.Client{
		openDeployment(t, "redis+sentinel://"+strings.Join(set.Sentinels.Addrs(), ",")+"/"+testbed.MasterName, redbaton.WithPrefix(s.prefix), lease),
	}
	for _, rdb := range []redis.UniversalClient{redis.NewFailoverClient(set.Options()), redis.NewFailoverClusterClient(byLatency)} {
		t.Cleanup(func() { _ = rdb.Close() })
		clients = append(clients, s.clientOf(rdb, lease))
	}

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var (
		inside    atomic.Int32
		lastToken atomic.Int64
		grants    = make([]atomic.Int64, len(clients))
		kept      []*redbaton.Hold
		ends      []<-chan error
	)
	work := func(held context.Context) error {
		defer inside.Add(-1)
		if inside.Add(1) > 1 {
			t.Error("two holders")
		}
		token, err := redbaton.Token(held, "contended")
		if err == nil && lastToken.Swap(token) >= token {
			t.Error("a token did not rise")
		}
		time.Sleep(20 * time.Millisecond) // a second holder needs time to show
		return err
	}
	for i, c := range clients {
		_, h, err := c.Mutex(fmt.Sprint("kept", i)).Lock(ctx)
		must(t, err)
		kept = append(kept, h)
		ends = append(ends, spawn(func() error {
			for ctx.Err() == nil {
				// A lease ends a grant that a release on the old primary left standing on the new.
				held, h, err := c.Mutex("contended").TryLock(ctx, patience, 5*time.Second)
				if err == nil {
					err = errors.Join(work(held), h.Release(ctx))
				}
				if err == nil {
					grants[i].Add(1)
				}
			}
			return nil
		}))
	}
	defer func() {
		stop()
		for _, end := range ends {
			_ = receive(t, end)
		}
	}()
	awaitProgress := func() {
		for i := range grants {
			want := grants[i].Load() + 3
			testbed.Eventually(t, func(context.Context) error {
				if grants[i].Load() < want {
					return fmt.Errorf("client %d makes no progress", i)
				}
				return nil
			})
		}
	}

	awaitProgress()
	old, err := set.Primary(ctx)
	must(t, err)
	must(t, fail(ctx, set, old))
	must(t, set.WaitHealthy(ctx))
	if now, err := set.Primary(ctx); err != nil || now == old {
		t.Fatalf("the primary is %v, %v; it was %v", now, err, old)
	}
	awaitProgress()
	for i, h := range kept {
		_, _, err := clients[(i+1)%len(clients)].Mutex(fmt.Sprint("kept", i)).TryLock(ctx, 0, 0)
		wantErr(t, err, redbaton.ErrNotAcquired)
		must(t, h.Extend(ctx, 3*time.Minute))
		must(t, h.Release(ctx))
	}
	stop()
	newTour(t, clients[0], clients[2]).all()
	newTour(t, clients[2], clients[1]).all()
}
