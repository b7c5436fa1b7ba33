package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/internal/testbed"
	"github.com/redbaton/redbaton/internal/testbed/containers"
	"github.com/redbaton/redbaton/internal/testbed/history"
)

// Names with these tags lie on different shards.
const (
	struckName = "{a}lock"
	sparedName = "{b}lock"
)

// scriptedCluster returns a cluster in which only the test promotes a replica.
func scriptedCluster(t *testing.T, opts ...testbed.Option) *site {
	return ownCluster(t, append(opts, testbed.WithNodeTimeout(redisNodeTimeout), testbed.WithConfig("cluster-replica-no-failover yes"))...)
}

// takeOver kills a primary, and promotes its replica however far behind that is.
func takeOver(s *site, primary, replica *testbed.Node) {
	s.tb.Helper()
	ctx := s.tb.Context()
	must(s.tb, primary.Kill(ctx))
	must(s.tb, replica.Takeover(ctx))
	must(s.tb, replica.RestoreReplication(ctx))
}

func heldLock(tb testing.TB, c *redbaton.Client, name string) (context.Context, *redbaton.Hold) {
	tb.Helper()
	held, h, err := c.Mutex(name).Lock(tb.Context())
	must(tb, err)
	return held, h
}

// tokenOf takes name, and returns the token that it drew before the release.
func tokenOf(tb testing.TB, c *redbaton.Client, name string) (token int64) {
	tb.Helper()
	must(tb, c.Mutex(name).Do(tb.Context(), func(held context.Context) (err error) {
		token, err = redbaton.Token(held, name)
		return err
	}))
	return token
}

// awaitRenewal waits until h is trusted for longer than it is now.
func awaitRenewal(tb testing.TB, h *redbaton.Hold) {
	tb.Helper()
	before := h.Until()
	testbed.Eventually(tb, func(context.Context) error {
		if h.Context().Err() == nil && h.Until().Sub(before) < 100*time.Millisecond {
			return errors.New("not renewed")
		}
		return nil
	})
	must(tb, context.Cause(h.Context()))
}

// awaitBusy fails the test unless Redis, once it answers, says that name is taken.
func awaitBusy(tb testing.TB, c *redbaton.Client, name string) {
	tb.Helper()
	testbed.Eventually(tb, func(ctx context.Context) error {
		_, _, err := c.Mutex(name).TryLock(ctx, 0, 0)
		if err == nil {
			tb.Fatalf("%s has a second holder", name)
		}
		if errors.Is(err, redbaton.ErrNotAcquired) {
			return nil
		}
		return err
	})
}

// awaitLockKeys waits until the site has exactly the keys of these mutexes, apart from
// token counters and the dates of promotions.
func awaitLockKeys(s *site, names ...string) {
	s.tb.Helper()
	testbed.Eventually(s.tb, func(ctx context.Context) error {
		keys, err := s.keys(ctx)
		keys = slices.DeleteFunc(keys, func(key string) bool { return strings.HasPrefix(key, "token:") || strings.HasPrefix(key, "primary:") })
		if !slices.EqualFunc(keys, names, func(key, name string) bool { return key == "mutex:"+name }) {
			return fmt.Errorf("the keys are %q, want those of %q", keys, names)
		}
		return err
	})
}

// untilAnswered repeats try for as long as Redis is unavailable, as it may seem on a
// busy machine, and returns the first other result.
func untilAnswered(try func() error) (err error) {
	for began := time.Now(); time.Since(began) < patience; {
		if err = try(); !errors.Is(err, redbaton.ErrUnavailable) || errors.Is(err, redbaton.ErrNotReplicated) {
			break
		}
	}
	return err
}

// wantUnreplicated checks that a grant of struckName is refused for want of a
// replica. Its lease is so long that only its undoing can remove it.
func wantUnreplicated(tb testing.TB, c *redbaton.Client) {
	tb.Helper()
	wantErr(tb, untilAnswered(func() error {
		_, _, err := c.Mutex(struckName).TryLock(tb.Context(), time.Second, time.Hour)
		return err
	}), redbaton.ErrNotReplicated)
}

// staleFailover has one client lock while the replica is cut off, cuts that client
// off, promotes the replica, and has another client lock. It returns what the checker makes of
// that, and the first client's error.
func staleFailover(t *testing.T, s *site, opts ...redbaton.Option) ([]history.Violation, error) {
	ctx := t.Context()
	primary, replica := shardOf(s, struckName)
	var trusts []*trust
	lock := func(c *redbaton.Client, id int32, wait time.Duration) error {
		r := &record{Object: struckName, Client: id, Weight: 1, Limit: 1, Asked: history.Now()}
		held, h, err := c.Mutex(struckName).TryLock(ctx, wait, 10*time.Minute)
		if err == nil {
			trusts = append(trusts, beginTrust(held, h, r))
		}
		return err
	}

	a, proxy := s.proxied(opts...)
	tokenOf(t, a, "{a}earlier")
	must(t, replica.CutReplication(ctx))
	first := untilAnswered(func() error { return lock(a, 0, time.Second) })
	proxy.Refuse() // or it would hear of the promotion in time
	takeOver(s, primary, replica)
	if err := lock(s.client(opts...), 1, patience); err != nil {
		t.Fatal("the promoted replica did not grant the lock: ", err)
	}
	var holds []*history.Hold
	for _, trust := range trusts {
		holds = append(holds, trust.end())
	}
	return history.Check(holds), first
}

func TestFailoverWithoutReplicaAckGivesTwoHolders(t *testing.T) {
	t.Parallel()
	violations, err := staleFailover(t, scriptedCluster(t), redbaton.WithReplicaAck(false))
	must(t, err)
	for _, rule := range []history.Rule{history.Limit, history.Linearizable} {
		if !slices.ContainsFunc(violations, func(v history.Violation) bool { return v.Rule == rule }) {
			t.Errorf("the checker found %v, and not %q", violations, rule)
		}
	}
	t.Log(violations)
}

func TestFailoverToAStaleReplicaGivesOneHolder(t *testing.T) {
	t.Parallel()
	for _, replicas := range []int{1, 2} {
		t.Run(fmt.Sprint("one of ", replicas, " cut off"), func(t *testing.T) {
			t.Parallel()
			violations, err := staleFailover(t, scriptedCluster(t, testbed.WithReplicas(replicas)))
			if len(violations) > 0 {
				t.Error(violations)
			}
			wantErr(t, err, redbaton.ErrNotReplicated)
		})
	}
}

// The floor keeps the frozen replica from being given up while the calls go on.
func TestNothingCountsWithoutAcknowledgement(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), scriptedCluster(t)
	_, replica := shardOf(s, struckName)
	const lease = 4 * time.Second
	floor := redbaton.WithMinReplicas(1)
	c := s.client(floor)
	renewed, renewedHold := heldLock(t, s.client(floor, redbaton.WithWatchdog(lease)), "{a}renewed")
	fenced, fencedHold := heldLock(t, c, "{a}fenced")
	_, released := heldLock(t, c, "{a}released")
	job, err := c.Job("{a}job", "@every 2s", func(context.Context, time.Time) error { return errors.New("it ran") })
	must(t, err)
	must(t, replica.Freeze(ctx))
	frozen, promised := time.Now(), fencedHold.Until()
	brief := func() context.Context {
		ctx, cancel := context.WithTimeout(fenced, lease)
		t.Cleanup(cancel)
		return ctx
	}

	var wg sync.WaitGroup
	for name, call := range map[string]func() error{
		"grant": func() error {
			_, _, err := c.Mutex(struckName).TryLock(ctx, 2*time.Second, time.Hour)
			return err
		},
		"token": func() error {
			_, err := redbaton.Token(brief(), "{a}fenced")
			return err
		},
		"extension": func() error { return fencedHold.Extend(brief(), time.Hour) },
		"job claim": func() error {
			_, err := job.RunTick(ctx, time.Now())
			return err
		},
		"once": func() error {
			_, err := c.Once(ctx, "{a}once", time.Hour, func(context.Context) error { return errors.New("it ran") })
			return err
		},
	} {
		wg.Go(func() {
			if err := untilAnswered(call); !errors.Is(err, redbaton.ErrNotReplicated) {
				t.Errorf("%s: got error %v, want %v", name, err, redbaton.ErrNotReplicated)
			}
		})
	}
	// Neither can be waiting for the replica, which does not come back.
	if err := errors.Join(released.Release(ctx), c.Mutex(sparedName).TryDo(ctx, 0, func(context.Context) error { return nil })); err != nil {
		t.Error("a release, or another shard, was held up: ", err)
	}
	for renewed.Err() == nil {
		if until := renewedHold.Until(); until.After(frozen.Add(lease)) {
			t.Errorf("an unacknowledged renewal extended trust to %v after the freeze", until.Sub(frozen))
			break
		}
		linger(renewed, 10*time.Millisecond)
	}
	wg.Wait()
	wantErr(t, context.Cause(renewed), redbaton.ErrLost)
	if moved := fencedHold.Until().Sub(promised); moved.Abs() > time.Second {
		t.Errorf("a failed extension moved the end of trust by %v", moved)
	}
	// The grant had an hour to live, so only its undoing can have removed it.
	awaitLockKeys(s, "{a}fenced")
}

func TestPrimaryWithoutReplicasGrants(t *testing.T) {
	t.Parallel()
	s := scriptedCluster(t, testbed.WithReplicas(0))
	_, h := heldLock(t, s.client(redbaton.WithWatchdog(9*time.Second)), struckName)
	awaitRenewal(t, h)
	must(t, h.Release(t.Context()))

	wantUnreplicated(t, s.client(redbaton.WithMinReplicas(1)))
	awaitLockKeys(s)
}

func TestHiddenWaitFailsTheFirstAcquisition(t *testing.T) {
	t.Parallel()
	s := scriptedCluster(t, testbed.WithConfig(`rename-command WAIT ""`))
	_, _, err := s.client().Mutex(struckName).Lock(t.Context())
	if err == nil || !strings.Contains(err.Error(), "WithReplicaAck(false)") {
		t.Fatalf("got error %v, want one that names the option", err)
	}
	awaitLockKeys(s)
	tokenOf(t, s.client(redbaton.WithReplicaAck(false)), struckName)
}

func TestTurnsGoOnThroughManualFailovers(t *testing.T) {
	t.Parallel()
	s := scriptedCluster(t)
	log := newFaultLog()
	ctx, stop := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	works := []string{"A", "B"}
	for id, work := range works {
		a := &actor{Client: s.client(redbaton.WithWatchdog(4 * time.Second)), witness: log, id: int32(id), work: work}
		wg.Go(func() {
			for ctx.Err() == nil {
				r := a.ask(struckName, 1, 1)
				held, h, err := a.Mutex(struckName).Lock(ctx)
				if err == nil {
					a.release(ctx, a.attend(ctx, held, h, r, struckName, 10*time.Millisecond))
				} else if ctx.Err() == nil {
					a.anomaly("Lock did not ride out the failover: " + err.Error())
				}
			}
		})
	}
	for range 5 {
		_, replica := shardOf(s, struckName)
		must(t, s.cluster.Failover(ctx, replica))
		must(t, log.awaitGrants(ctx, history.Now(), works...))
	}
	stop()
	wg.Wait()
	if violations := log.violations(); len(violations)+len(log.anomalies) > 0 {
		t.Error(violations, log.anomalies)
	}
	awaitLockKeys(s)
}

// go-redis alone would go on using a frozen primary for over a minute.
func TestHoldFollowsAPromotionPastAFrozenPrimary(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), scriptedCluster(t)
	primary, replica := shardOf(s, struckName)
	c := s.client()
	_, h := heldLock(t, c, struckName)
	must(t, primary.Freeze(ctx))

	brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	began := time.Now()
	_, _, err := c.Mutex("{a}other").Lock(brief)
	wantErr(t, err, context.DeadlineExceeded)
	if took := time.Since(began); took > 2500*time.Millisecond { // a socket read would take 3 s
		t.Errorf("the call returned after %v", took)
	}

	must(t, replica.Takeover(ctx))
	awaitRenewal(t, h)
	awaitBusy(t, s.client(), struckName)
	must(t, h.Release(ctx))
}

// A managed service moves its one address to the promoted replica, and the old
// connections go on leading to the old primary.
func TestRoleSwapBehindOneAddressIsRiddenOut(t *testing.T) {
	t.Parallel()
	// Redis 6.2 wraps the refusal of a script's write in another error.
	wrapped := "ERR Error running script (call to f_0): @user_script:9: @user_script: 9: -READONLY You can't write against a read only replica."
	for name, reword := range map[string]string{"as the server words it": "", "as Redis 6.2 words it": wrapped} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, r := t.Context(), testbed.Start(t, testbed.StartReplicated, containers.FromEnv())
			s := newSite(t, nil, r.Primary)
			c, proxy := s.proxied(redbaton.WithWatchdog(15 * time.Second))
			if reword != "" {
				proxy.Reword("READONLY You can't write against a read only replica. script", reword)
			}
			_, h := heldLock(t, c, struckName)
			// A holder may learn of the swap from a check. An idle client can only be refused.
			idle := s.clientOf(s.redis(proxy))
			tokenOf(t, idle, sparedName)

			must(t, r.Promote(ctx, r.Replicas[0]))
			proxy.Retarget(r.Primary.Addr(), r.Replicas[0].Addr())
			tokenOf(t, idle, sparedName)
			tokenOf(t, c, sparedName)
			awaitRenewal(t, h)
			s.server = r.Replicas[0]
			awaitBusy(t, s.client(), struckName)
			must(t, h.Release(ctx))

			stats, err := r.Primary.Info(ctx, "errorstats")
			must(t, err)
			refusal := "errorstat_READONLY"
			if !serverKnows(t, "spublish") { // Redis 6.2
				refusal = "errorstat_ERR"
			}
			if stats[refusal] == "" {
				t.Errorf("the old primary refused no write: %v", stats)
			}
		})
	}
}

func TestTokensRiseAcrossFailoverAndResharding(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), scriptedCluster(t)
	c, last := s.client(), advanceTokens(s, struckName)
	rises := func(after string) {
		t.Helper()
		token := tokenOf(t, c, struckName)
		if token <= last {
			t.Fatalf("after %s the token is %d, and before it was %d", after, token, last)
		}
		last = token
	}
	rises("a primary with a fast clock")

	_, replica := shardOf(s, struckName)
	must(t, s.cluster.Failover(ctx, replica))
	rises("a manual failover")

	m, err := s.cluster.BeginMigration(ctx, testbed.Slot(struckName), nil)
	must(t, err)
	rises("the start of a migration")
	must(t, m.MoveKeys(ctx))
	rises("the counter's move")
	must(t, m.Finish(ctx))
	rises("the end of the migration")

	primary, replica := shardOf(s, struckName)
	takeOver(s, primary, replica)
	rises("a crash")
}

func TestTokensRiseAfterDataLoss(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), scriptedCluster(t, testbed.WithReplicas(0))
	primary, _ := shardOf(s, struckName)
	for i, lose := range []func(context.Context) error{
		primary.Restart,
		func(ctx context.Context) error { return primary.Client().FlushAll(ctx).Err() },
	} {
		name := struckName + strconv.Itoa(i)
		held, _ := heldLock(t, s.client(), name)
		before, err := redbaton.Token(held, name)
		must(t, err)
		must(t, lose(ctx))
		// A first holder that was paused would still trust its hold, and the token is all that a store has.
		if after := tokenOf(t, s.client(), name); after <= before {
			t.Errorf("token %d came after %d", after, before)
		}
	}
}
