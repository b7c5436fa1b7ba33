package cluster_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/testbed"
	"github.com/redbaton/redbaton/rjob"
)

var replicaDelays = []time.Duration{600 * time.Millisecond, 1200 * time.Millisecond}

// behindReplica runs a test for each delay, on a primary that is open. Its replica
// falls that far behind when the test calls slow.
func behindReplica(t *testing.T, delays []time.Duration, test func(t *testing.T, s *site, slow func() time.Duration)) {
	t.Parallel()
	for _, delay := range delays {
		t.Run(delay.String(), func(t *testing.T) {
			t.Parallel()
			r, link := testbed.Start(t, testbed.StartReplicated), testbed.StartProxy(t)
			must(t, r.Replicas[0].FollowThrough(t.Context(), link, r.Primary))
			s := newSite(t, nil, r.Primary)
			must(t, s.client().Mutex("open").Do(t.Context(), noWork))
			test(t, s, func() time.Duration {
				link.SetDelay(delay)
				return delay
			})
		})
	}
}

func TestSlowReplicaMakesGrantsAsSlowAsItIs(t *testing.T) {
	behindReplica(t, replicaDelays, func(t *testing.T, s *site, slow func() time.Duration) {
		ctx, c := t.Context(), s.client()
		all := newSiege(s, c).seat()
		_, renewed := heldLock(t, c, "renewed")
		delay, slowed := slow(), time.Now()

		// This outlasts the time after which a silent replica is given up.
		for c := c; time.Since(slowed) < 7*time.Second; c = s.client() {
			for range 2 {
				began := time.Now()
				held, h, err := c.Mutex(struckName).TryLock(ctx, 0, 0)
				must(t, err)
				if took := time.Since(began); took < delay {
					t.Errorf("a grant took %v, so it did not wait for the replica", took)
				}
				_, err = redbaton.Token(held, struckName)
				must(t, errors.Join(err, h.Release(ctx)))
			}
		}
		wantKept(s, slowed, renewed, all)
	})
}

func TestSlowReplicaIsCountedWhereInfoIsHidden(t *testing.T) {
	behindReplica(t, replicaDelays, func(t *testing.T, s *site, slow func() time.Duration) {
		address := addLockUser(t, []*testbed.Node{s.server}, "common", strings.Fields("on >secret ~* &* +@all -@dangerous"))
		delay := slow()
		c, watch := openDeployment(t, address), startStopwatch(t)
		testbed.Eventually(t, func(ctx context.Context) error {
			began := time.Now()
			if err := c.Mutex(struckName).Do(ctx, noWork); err != nil || time.Since(began) >= delay {
				return err
			}
			return errors.New("grants do not wait for the replica")
		})
		watch.within(10*time.Second+delay, "the first grant that waited")
	})
}

func TestEveryWayOfHoldingBeginsBehindASlowReplica(t *testing.T) {
	behindReplica(t, replicaDelays, func(t *testing.T, s *site, slow func() time.Duration) {
		c := s.client()
		_, renewed := heldLock(t, c, "renewed")
		slow()
		all := newSiege(s, c).seat()
		wantKept(s, time.Now(), renewed, all)
	})
}

func TestJobBeginsUnderItsWholeLeaseHoweverSlowTheReplicaIs(t *testing.T) {
	delays := append([]time.Duration{0, 1850 * time.Millisecond}, replicaDelays...)
	behindReplica(t, delays, func(t *testing.T, s *site, slow func() time.Duration) {
		var trust time.Duration
		j, err := s.client().Job("job", jobRarely, func(held context.Context, _ time.Time) error {
			trust = time.Until(redbaton.Until(held))
			return nil
		})
		must(t, err)
		slow()
		if ran, err := j.RunTick(t.Context(), time.Now()); !ran || err != nil || trust < redbaton.DefaultWatchdog/2 {
			t.Errorf("got (%v, %v), and the run began with %v of trust", ran, err, trust)
		}
	})
}

func TestJobWithAShortPeriodOrWatchdogRunsBehindASlowReplica(t *testing.T) {
	behindReplica(t, []time.Duration{1200 * time.Millisecond, 1850 * time.Millisecond}, func(t *testing.T, s *site, slow func() time.Duration) {
		c, hasty := s.client(), s.client(redbaton.WithWatchdog(5*time.Second))
		slow()
		ctx, stop := context.WithCancel(t.Context())
		var wg sync.WaitGroup
		defer wg.Wait()
		defer stop()
		var ran []chan struct{}
		for name, c := range map[string]*redbaton.Client{"default": c, "hasty": hasty} {
			first := make(chan struct{}, 1)
			ran = append(ran, first)
			j, err := c.Job(name, "@every 1s", func(context.Context, time.Time) error {
				select {
				case first <- struct{}{}:
				default:
				}
				return nil
			}, rjob.WithOnError(func(time.Time, error) {}))
			must(t, err)
			wg.Go(func() { _ = j.Run(ctx) }) // it ends with ctx
		}
		for _, first := range ran {
			receive(t, first)
		}
	})
}

func TestTryWhoseLeaseIsTooShortForTheReplicaDoesNotCallTheNameBusy(t *testing.T) {
	// When the grant is confirmed its trust is over, but Redis still has it.
	behindReplica(t, []time.Duration{920 * time.Millisecond}, func(t *testing.T, s *site, slow func() time.Duration) {
		c := s.client()
		slow()
		for i := range 3 {
			_, _, err := c.Mutex(strconv.Itoa(i)).TryLock(t.Context(), 0, time.Second)
			if !errors.Is(err, redbaton.ErrUnavailable) {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestCallsOfSeveralStepsWorkBehindASlowReplica(t *testing.T) {
	calls := map[string]func(ctx context.Context, c, other *redbaton.Client, name string) error{
		"contended": func(ctx context.Context, c, other *redbaton.Client, name string) error {
			second := make(chan error, 1)
			first := c.Mutex(name).Do(ctx, func(context.Context) error {
				go func() { second <- other.Mutex(name).Do(ctx, noWork) }()
				for {
					if state, err := c.State(ctx, hold.Mutex, name); err != nil || len(state.Waiters) > 0 {
						return err
					}
				}
			})
			if first != nil {
				return first
			}
			return <-second
		},
		"hand-off": func(ctx context.Context, c, other *redbaton.Client, name string) error {
			_, h, err := c.MultiMutex(name, name+"2").Lock(ctx)
			if err != nil {
				return err
			}
			ticket, err := h.Detach(ctx, time.Minute)
			if err != nil {
				return err
			}
			if _, h, err = other.Resume(ctx, ticket); err != nil {
				return err
			}
			return h.Release(ctx)
		},
		"forced release": func(ctx context.Context, c, other *redbaton.Client, name string) error {
			if _, _, err := c.Mutex(name).Lock(ctx); err != nil {
				return err
			}
			return errors.Join(other.ForceRelease(ctx, hold.Mutex, name), other.Mutex(name).TryDo(ctx, 0, noWork))
		},
		"job control": func(ctx context.Context, c, _ *redbaton.Client, name string) error {
			return errors.Join(c.JobControl(name).Pause(ctx), c.JobControl(name).Resume(ctx))
		},
		"latch": func(ctx context.Context, c, other *redbaton.Client, name string) error {
			return errors.Join(c.Latch(name, 1).CountDown(ctx, "one"), other.Latch(name, 1).TryWait(ctx, 0))
		},
		"limiter": func(ctx context.Context, c, _ *redbaton.Client, name string) error {
			return errors.Join(c.Limiter(name, 1, time.Second).TryWait(ctx, 1, 0), c.Limiter(name, 1, time.Second).Wait(ctx, 1))
		},
		"tick claimer": func(ctx context.Context, c, _ *redbaton.Client, name string) error {
			if claimed, err := c.TickClaimer(name).Claim(ctx); !claimed {
				return errors.Join(errors.New("not claimed"), err)
			}
			return nil
		},
		"Redisson's semaphore": func(ctx context.Context, c, _ *redbaton.Client, name string) error {
			sem := c.Redisson().Semaphore(name)
			return errors.Join(sem.AddPermits(ctx, 1), sem.TryAcquire(ctx, 1, 0), sem.Release(ctx, 1))
		},
	}
	behindReplica(t, replicaDelays, func(t *testing.T, s *site, slow func() time.Duration) {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		c, other := s.client(), s.client()
		slow()
		var wg sync.WaitGroup
		for name, call := range calls {
			wg.Go(func() {
				if err := call(ctx, c, other, name); err != nil {
					t.Errorf("%s: %v", name, err)
				}
			})
		}
		wg.Wait()
	})
}
