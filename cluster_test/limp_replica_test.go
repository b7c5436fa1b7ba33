package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/internal/testbed"
	"github.com/redbaton/redbaton/internal/testbed/containers"
)

// prompt bounds a call that waits for nothing. It is less than it takes to give a replica up.
const prompt = 1500 * time.Millisecond

// wantGrant checks that a lock and its release take no longer than limit.
func wantGrant(tb testing.TB, c *redbaton.Client, name string, limit time.Duration, what string) {
	tb.Helper()
	watch := startStopwatch(tb)
	if err := c.Mutex(name).TryDo(tb.Context(), patience, noWork); err != nil {
		tb.Errorf("%s: %v", what, err)
	}
	watch.within(limit, what)
}

// wantKept waits until each hold has been renewed or checked after a fault that
// began at the given time, and checks that none was lost and that Redis has them.
func wantKept(s *site, fault time.Time, renewed *redbaton.Hold, all []incumbent) {
	s.tb.Helper()
	jobAwait(s.tb, "a renewal", func() bool {
		return renewed.Context().Err() != nil || renewed.Until().After(fault.Add(redbaton.DefaultWatchdog))
	})
	must(s.tb, context.Cause(renewed.Context()))
	c := s.client()
	for _, in := range all {
		state, err := c.State(s.tb.Context(), in.space, in.name)
		if err := errors.Join(err, context.Cause(in.held)); err != nil || len(state.Holders) != 1 {
			s.tb.Errorf("%s has the holders %+v, and the error %v", in.label, state.Holders, err)
		}
	}
}

func TestBadReplicaCostsItsShardFiveSecondsOnceAndNoHolds(t *testing.T) {
	t.Parallel()
	for fault, strike := range map[string]func(ctx context.Context, primary, replica *testbed.Node) error{
		"loading": func(ctx context.Context, primary, replica *testbed.Node) error {
			return replica.Resync(ctx, primary, "{a}entry", 2*patience)
		},
		"frozen": func(ctx context.Context, _, replica *testbed.Node) error { return replica.Freeze(ctx) },
		"dead":   func(ctx context.Context, _, replica *testbed.Node) error { return replica.Kill(ctx) },
	} {
		for name, start := range map[string]func(*testing.T) (s *site, primary, replica *testbed.Node){
			"cluster": func(t *testing.T) (*site, *testbed.Node, *testbed.Node) {
				s := scriptedCluster(t)
				primary, replica := shardOf(s, struckName)
				return s, primary, replica
			},
			"standalone": func(t *testing.T) (*site, *testbed.Node, *testbed.Node) {
				r := testbed.Start(t, testbed.StartReplicated, containers.FromEnv())
				return newSite(t, nil, r.Primary), r.Primary, r.Replicas[0]
			},
		} {
			t.Run(name+", "+fault, func(t *testing.T) {
				t.Parallel()
				s, primary, replica := start(t)
				holder, caller, idle := s.client(), s.client(), s.client()
				all := newSiege(s, holder).seat()
				_, renewed := heldLock(t, holder, "{a}renewed")
				tokenOf(t, caller, struckName)
				tokenOf(t, idle, struckName)

				must(t, strike(t.Context(), primary, replica))
				struck := time.Now()
				var wg sync.WaitGroup
				defer wg.Wait()
				wg.Go(func() { wantGrant(t, s.client(), "{a}new", 5*time.Second, "a newcomer's grant") })
				wg.Go(func() { wantTicksLateOnce(t, idle) })
				wantGrant(t, caller, struckName, 5*time.Second, "the first grant")
				wantGrant(t, caller, struckName, prompt, "the second grant")
				wg.Wait()
				wantGrant(t, caller, struckName, prompt, "a grant after a pause")
				wantKept(s, struck, renewed, all)
			})
		}
	}
}

func TestNewClientGetsPastAFrozenSeedAndKeepsItsHooks(t *testing.T) {
	t.Parallel()
	s := scriptedCluster(t)
	tokenOf(t, s.client(), struckName) // the primary has opened
	_, frozen := shardOf(s, "{b}")
	must(t, frozen.Freeze(t.Context()))
	opt := s.cluster.Options()
	var dials, hooked atomic.Int32
	opt.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if dials.Add(1) == 1 { // whichever seed go-redis has picked
			addr = frozen.Addr()
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	rdb := redis.NewClusterClient(opt)
	t.Cleanup(func() { _ = rdb.Close() })
	rdb.OnNewNode(func(node *redis.Client) { node.AddHook(pipelineCounter{&hooked}) })
	c := s.clientOf(rdb)
	wantGrant(t, c, struckName, 2*time.Second, "the first grant")
	testbed.Eventually(t, func(ctx context.Context) error {
		before := hooked.Load()
		if err := c.Mutex(struckName).Do(ctx, noWork); err != nil || hooked.Load() >= before+2 {
			return err
		}
		return errors.New("the hooks do not see the pipelines")
	})
}

// A stuckLayout is a client whose go-redis never gets past a frozen seed. The
// slice makes it a value that == would panic on.
type stuckLayout struct {
	*redis.ClusterClient
	t *testing.T
	_ []string
}

func (stuckLayout) ForEachShard(ctx context.Context, _ func(context.Context, *redis.Client) error) error {
	<-ctx.Done()
	return ctx.Err()
}

func (c stuckLayout) MasterForKey(ctx context.Context, key string) (*redis.Client, error) {
	c.t.Errorf("go-redis was asked for %q, and would block a caller or a node's mutex until the seed timed out", key)
	return c.ClusterClient.MasterForKey(ctx, key)
}

func TestUnassignedSlotDoesNotWaitForAFrozenSeed(t *testing.T) {
	t.Parallel()
	s, ctx := scriptedCluster(t, testbed.WithConfig("cluster-require-full-coverage no")), t.Context()
	const unassigned = "{b}name"
	for _, n := range s.cluster.Nodes() {
		must(t, n.Client().ClusterDelSlots(ctx, int(n.Client().ClusterKeySlot(ctx, unassigned).Val())).Err())
	}
	rdb := redis.NewClusterClient(s.cluster.Options())
	t.Cleanup(func() { _ = rdb.Close() })
	c := s.clientOf(stuckLayout{ClusterClient: rdb, t: t})
	tokenOf(t, c, struckName)
	wantErr(t, c.Mutex(unassigned).TryDo(ctx, 0, noWork), redbaton.ErrUnavailable)
	tokenOf(t, c, struckName)
}

type pipelineCounter struct{ n *atomic.Int32 }

func (pipelineCounter) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (pipelineCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h pipelineCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		h.n.Add(1)
		return next(ctx, cmds)
	}
}

// wantTicksLateOnce runs two ticks on a client that does nothing in between.
func wantTicksLateOnce(t *testing.T, idle *redbaton.Client) {
	j, err := idle.Job("{a}job", jobRarely, jobNothing)
	if err != nil {
		t.Error(err)
		return
	}
	for i, limit := range []time.Duration{5 * time.Second, prompt} {
		linger(t.Context(), time.Duration(i)*12*time.Second)
		watch := startStopwatch(t)
		if ran, err := j.RunTick(t.Context(), time.Now()); !ran || err != nil {
			t.Errorf("tick %d: got (%v, %v)", i, ran, err)
		}
		watch.within(limit, fmt.Sprint("tick ", i))
	}
}

func TestSentinelWithOneReplicaRidesOutTheLossOfEitherNode(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(s *site, primary, replica *testbed.Node) error{
		"replica killed": func(s *site, _, replica *testbed.Node) error { return replica.Kill(s.tb.Context()) },
		"replica frozen": func(s *site, _, replica *testbed.Node) error { return replica.Freeze(s.tb.Context()) },
		"primary killed": func(s *site, primary, replica *testbed.Node) error {
			return errors.Join(primary.Kill(s.tb.Context()), replica.WaitRole(s.tb.Context(), "master"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := ownSentinel(t)
			holder, caller := openDeployment(t, s.address(), redbaton.WithPrefix(s.prefix)), s.client()
			all := newSiege(s, holder).seat()
			_, renewed := heldLock(t, holder, "renewed")
			tokenOf(t, caller, struckName)

			primary, replica := shardOf(s, struckName)
			must(t, lose(s, primary, replica))
			lost := time.Now()
			var wg sync.WaitGroup
			wg.Go(func() { wantGrant(t, s.client(), "new", 10*time.Second, "a newcomer's grant") })
			wantGrant(t, caller, struckName, 10*time.Second, "the first grant")
			wantGrant(t, caller, struckName, prompt, "the second grant")
			wg.Wait()
			wantKept(s, lost, renewed, all)
		})
	}
}

// Sentinel promotes the replica first, and tells clients about a second later.
func TestNameReleasedOnTheOldPrimaryIsFreeSoonAfterAForcedFailover(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), ownSentinel(t, testbed.WithNodeTimeout(redisNodeTimeout))
	_, replica := shardOf(s, struckName)
	// Without the Sentinels' news, the release goes to the old primary for certain.
	holder, proxy := s.proxied()
	_, h := heldLock(t, holder, struckName)
	proxy.Blackhole(s.sentinel.Sentinels.Addrs()...)

	switched := spawn(func() error {
		_, err := s.sentinel.Failover(ctx)
		return err
	})
	must(t, replica.WaitRole(ctx, "master"))
	if err := h.Release(ctx); err != nil {
		t.Log("the release said:", err)
	}
	proxy.Heal()
	must(t, receive(t, switched))
	wantGrant(t, s.client(), struckName, 5*time.Second, "a grant on the new primary")
}
