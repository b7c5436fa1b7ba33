package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/internal/testbed"
)

const (
	// heartbeat is how often a waiter asks again, and waiterLapse how long it may be silent.
	heartbeat   = time.Second
	waiterLapse = 3 * time.Second
	// byPolling is a generous bound on a delay of about one heartbeat.
	byPolling = 5 * heartbeat
)

// promptly calls round, which times a wake-up just after the waiter has asked,
// until one is quicker than the next heartbeat could have been.
func (x *trial) promptly(round func() time.Duration) {
	x.Helper()
	var delays []time.Duration
	for range 10 {
		if delays = append(delays, round()); slices.Min(delays) < heartbeat/2 {
			return
		}
	}
	x.Errorf("woken after %v, as if by polling", delays)
}

func TestWaiterIsWokenByAMessage(t *testing.T) {
	tryAll(t, func(x *trial) {
		l, proxy := x.faulty(endless)
		rival := x.rival()
		if x.label == multiHolds.label {
			rival = x.peer.Mutex(theName) // a member that was released later would bring a second message
		}
		x.promptly(func() time.Duration {
			theirs, messages, start := x.take(rival), proxy.Stats().Messages, time.Now()
			call := x.ask(x.ctx, l)
			x.listening(x.key(), 1)
			x.release(theirs)
			a := x.granted(call)
			delay := time.Since(start)
			x.until("the message has come", func() bool { return proxy.Stats().Messages == messages+1 })
			x.release(a)
			return delay
		})
		x.clean()
	})
}

func TestWaitersAreServedInOrderOfArrival(t *testing.T) {
	tryOn(t, func(x *trial) {
		a := x.take(x.rival())
		var calls []<-chan acquired
		var ids []string
		for i := range 4 {
			calls = append(calls, x.join(x.ctx, x.mine(endless), i+1))
			ids = append(ids, x.state().Waiters[i].ID)
		}
		for i, call := range calls {
			x.release(a)
			x.busy(x.rival())
			a = x.granted(call)
			if got := x.holder().ID; got != ids[i] {
				x.Errorf("%s holds, but State had %s next", got, ids[i])
			}
		}
		x.release(a)
		x.clean()
	}, mutexHolds, fairHolds, multiHolds, writeHolds, permitHolds)
}

func TestWaiterThatGivesUpLeavesTheQueue(t *testing.T) {
	tryAll(t, func(x *trial) {
		theirs, why := x.take(x.rival()), errors.New("the user has left")
		ctx, cancel := context.WithCancelCause(x.ctx)
		quitter := x.join(ctx, x.mine(endless), 1)
		field := "~" + x.state().Waiters[0].ID
		stayer := x.join(x.ctx, x.rival(), 2)
		cancel(why)
		a := receive(x, quitter)
		x.refused(ctx, a, context.Canceled)
		wantErr(x, a.err, why)
		left := time.Now()
		x.until("its entry has gone", func() bool { return x.hash(x.key())[field] == "" })
		if took := time.Since(left); took > waiterLapse-heartbeat {
			x.Errorf("its entry stayed for %v, as if it had only lapsed", took)
		}
		x.release(theirs)
		x.release(x.granted(stayer))
		x.drains()
	})
}

func TestCancellationThatRacesAGrantLeavesNothingHeld(t *testing.T) {
	tryOnCluster(t, func(x *trial) {
		objects := []holdable{x.mine(endless), x.rival()}
		must(x, inParallel(6, func(i int) error {
			for round := range 15 {
				ctx, cancel := context.WithTimeout(x.ctx, time.Duration(round*round*(i+1))*20*time.Microsecond)
				err := objects[i%2].Do(ctx, noWork)
				cancel()
				if err != nil && !errors.Is(err, context.DeadlineExceeded) {
					return err
				}
			}
			return nil
		}))
		x.drains()
	}, allHolds...)
}

func TestLostMessagesOnlyDelayAWaiter(t *testing.T) {
	tryAll(t, func(x *trial) {
		l, proxy := x.faulty(endless)
		proxy.DropMessages(true)
		for _, free := range []func(acquired){
			func(a acquired) { x.release(a) },
			func(a acquired) {
				must(x, x.raw.Del(x.ctx, x.key()).Err())
				wantErr(x, a.Release(x.ctx), redbaton.ErrLost)
			},
		} {
			theirs := x.take(x.rival())
			call := x.ask(x.ctx, l)
			x.listening(x.key(), 1)
			free(theirs)
			freed := time.Now()
			a := x.granted(call)
			if late := time.Since(freed); late > byPolling {
				x.Errorf("the waiter was %v late", late)
			}
			x.release(a)
		}
		x.clean()
	})
}

func TestReleaseBeforeTheSubscriptionIsNotMissed(t *testing.T) {
	tryOn(t, func(x *trial) {
		x.promptly(func() time.Duration {
			l, proxy := x.faulty(endless)
			subscribe := proxy.HoldRequest(testbed.Command("subscribe", "ssubscribe"))
			theirs, start := x.take(x.rival()), time.Now()
			call := x.ask(x.ctx, l)
			must(x, subscribe.Wait(x.ctx))
			x.release(theirs)
			must(x, subscribe.Deliver(x.ctx))
			defer x.release(x.granted(call))
			return time.Since(start)
		})
	}, mutexHolds)
}

func TestMessageThatOvertakesTheRefusalIsNotMissed(t *testing.T) {
	tryOnCluster(t, func(x *trial) {
		c, proxy := x.proxied(redbaton.WithWatchdog(endless))
		// A wait for another name in the slot keeps the inbox open.
		neighbour := "{" + x.key() + "}"
		blocker := x.take(x.open(x.peer, neighbour))
		other := x.ask(x.ctx, x.open(c, neighbour))
		x.listening(strings.TrimSuffix(x.key(), theName)+neighbour, 1)

		x.promptly(func() time.Duration {
			theirs, asks, asked := x.take(x.rival()), x.sends(anAcquire), false
			refusal := proxy.HoldRequest(func(r testbed.Request) bool {
				asked = asked || asks(r)
				return asked && r.Is("wait")
			})
			call := x.ask(x.ctx, x.of(c))
			x.listening(x.key(), 1)
			messages := proxy.Stats().Messages
			x.release(theirs)
			x.until("the message has come", func() bool { return proxy.Stats().Messages > messages })
			start := time.Now()
			must(x, refusal.Deliver(x.ctx))
			defer x.release(x.granted(call))
			return time.Since(start)
		})
		x.release(blocker)
		x.release(x.granted(other))
		x.clean()
	}, mutexHolds, writeHolds)
}

func TestWaitersKeepTheirOrderThroughALongHold(t *testing.T) {
	tryOn(t, func(x *trial) {
		a := x.take(x.rival())
		cutOff, proxy := x.faulty(endless)
		calls := []<-chan acquired{x.join(x.ctx, cutOff, 1), x.join(x.ctx, x.mine(endless), 2), x.join(x.ctx, x.rival(), 3)}
		before := x.state().Waiters

		proxy.Refuse()
		x.until("the silent waiter is dropped", func() bool { return x.hash(x.key())["~"+before[0].ID] == "" })
		proxy.Heal()
		x.queued(3)
		time.Sleep(waiterLapse + heartbeat)
		x.queued(3)
		for i, w := range x.state().Waiters {
			if w.ID != before[i].ID {
				x.Errorf("waiter %d is %s, want %s", i, w.ID, before[i].ID)
			}
		}
		for _, call := range calls {
			x.release(a)
			a = x.granted(call)
		}
		x.release(a)
		x.clean()
	}, fairHolds, permitHolds)
}

func TestCrowdOfWaitersIsQuietAndIsWokenSingly(t *testing.T) {
	tryOn(t, func(x *trial) {
		crowd, places := 40, 40
		if x.label == mutexHolds.label {
			crowd, places = 1000, 1
		}
		l, proxy := x.faulty(endless)
		theirs, inside := x.take(x.rival()), make(chan struct{})
		ctx, cancel := context.WithCancel(x.ctx)
		defer cancel()
		done := spawn(func() error {
			return inParallel(crowd, func(int) error {
				return l.Do(ctx, func(ctx context.Context) error {
					select {
					case inside <- struct{}{}:
						<-ctx.Done()
					case <-ctx.Done():
					}
					return nil
				})
			})
		})
		x.listening(x.key(), places)

		requests, start := tapRequests(proxy, x.sends(anAcquire)), time.Now()
		time.Sleep(2 * heartbeat)
		x.release(theirs)
		receive(x, inside)
		if n, limit := requests.count(), places*(2+2*int(time.Since(start)/heartbeat))+10; n > limit {
			x.Errorf("%d requests from %d places in %v, want at most %d", n, places, time.Since(start), limit)
		}
		if n := proxy.Stats().Messages; n > 1 {
			x.Errorf("one release sent %d messages", n)
		}
		cancel()
		wantErr(x, receive(x, done), context.Canceled)
		x.drains()
	}, mutexHolds, fairHolds)
}

// It is not parallel, because it keeps a core busy.
func TestWaitingOnManyNamesTakesFewConnectionsAndLeavesNoChannels(t *testing.T) {
	const names = 1000
	x := newTrial(t, onCluster(t), mutexHolds)
	c, proxy := x.proxied()
	holds := make([]acquired, names)
	must(x, inParallel(names, func(i int) error {
		holds[i] = asAcquired(x.peer.Mutex(fmt.Sprint(i)).Lock(x.ctx))
		return holds[i].err
	}))
	impatient, cancel := context.WithCancel(x.ctx)
	defer cancel()
	done := spawn(func() error {
		return inParallel(names, func(i int) error {
			err := c.Mutex(fmt.Sprint(i)).Do([]context.Context{x.ctx, impatient}[i%2], noWork)
			if i%2 == 1 && errors.Is(err, context.Canceled) {
				return nil
			}
			return err
		})
	})
	for i := range names {
		x.listening(fmt.Sprint(x.prefix, "mutex:", i), 1)
	}
	if n := x.inboxes(); n != 3 {
		x.Errorf("%d channels, want one on each primary", n)
	}
	cancel()
	must(x, inParallel(names, func(i int) error { return holds[i].Release(x.ctx) }))
	must(x, receive(x, done))
	if n := proxy.Stats().Accepted; n > names/10 {
		x.Errorf("%d connections were made", n)
	}
	x.until("no channels are left", func() bool { return x.inboxes() == 0 })
	x.drains()
}

// inboxes counts the site's channels in the cluster.
func (x *trial) inboxes() (n int) {
	x.Helper()
	for _, node := range x.cluster.Nodes() {
		for _, kind := range []string{"channels", "shardchannels"} {
			channels, err := node.Client().Do(x.ctx, "pubsub", kind, x.prefix+"*").StringSlice()
			if err != nil && !strings.Contains(err.Error(), "nknown subcommand") { // Redis 6.2 has no sharded ones
				x.Fatal(err)
			}
			n += len(channels)
		}
	}
	return n
}

func TestCallsEndWithTheirContextWhateverTheSocketDoes(t *testing.T) {
	tryOn(t, func(x *trial) {
		c, proxy := x.proxied(redbaton.WithWatchdog(endless))
		l := x.of(c)
		a := x.take(l)
		proxy.Blackhole()
		calls := []func(context.Context) error{
			func(ctx context.Context) error { return x.open(c, "another").Do(ctx, noWork) },
			func(ctx context.Context) error { return asAcquired(l.TryLock(ctx, patience, 2*endless)).err },
			func(ctx context.Context) error { return a.Extend(ctx, endless) },
			func(ctx context.Context) error { return l.ForceRelease(ctx) },
			func(ctx context.Context) error { return c.Latch(theName, 1).Wait(ctx) },
			func(ctx context.Context) error { return c.Latch(theName, 2).CountDown(ctx, "me") },
			func(ctx context.Context) error { _, err := redbaton.Token(ctx, theName); return err },
			func(ctx context.Context) error { _, err := c.List(ctx, ""); return err },
		}
		ctx, cancel := context.WithTimeout(a.ctx, 100*time.Millisecond)
		defer cancel()
		must(x, inParallel(len(calls), func(i int) error {
			start := time.Now()
			// The soonest that a silent socket ends a call by itself is after two seconds.
			if err := calls[i](ctx); !errors.Is(err, context.DeadlineExceeded) || time.Since(start) > 1900*time.Millisecond {
				return fmt.Errorf("call %d returned after %v: %w", i, time.Since(start), err)
			}
			return nil
		}))
		x.live(a)
		proxy.Heal()
	}, mutexHolds)
}

func TestCallThatEndsWithItsContextBlamesNoTroubleOnRedis(t *testing.T) {
	t.Parallel()
	x := newTrial(t, onServer(t), mutexHolds)
	// Only after a quick reply does a caller do its own I/O, which its context then interrupts.
	for i := range 20 {
		c, proxy := x.proxied()
		for range 5 {
			x.free(x.open(c, "another"))
		}
		slow := proxy.HoldRequest(x.sends(anAcquire))
		ctx, cancel := context.WithCancel(x.ctx)
		call := x.ask(ctx, x.of(c))
		must(x, slow.Wait(x.ctx))
		proxy.HoldRequest(x.sends(anAcquire)) // or a resend could be granted in time
		cancel()
		if err := receive(x, call).err; !errors.Is(err, context.Canceled) || errors.Is(err, redbaton.ErrUnavailable) {
			t.Fatalf("call %d: got %v, want only the context's error", i, err)
		}
	}
}

func TestLockRidesOutTroubleForThirtySeconds(t *testing.T) {
	t.Parallel()
	x := newTrial(t, onCluster(t), mutexHolds)
	l, proxy := x.faulty(endless)
	proxy.Refuse()
	calls := []<-chan acquired{x.ask(x.ctx, l), spawn(func() acquired { return asAcquired(l.TryLock(x.ctx, patience, 0)) })}
	time.Sleep(trialLease)
	x.waiting(calls...)
	proxy.Heal()
	must(x, inParallel(len(calls), func(i int) error {
		a := <-calls[i]
		return errors.Join(a.err, a.Release(x.ctx))
	}))

	// Goroutines that queue locally do not take thirty seconds each, nor as long
	// as a more patient one ahead of them.
	c, proxy := x.proxied()
	proxy.Refuse()
	l, other := x.of(c), x.open(c, "another")
	start, asking := time.Now(), make(chan struct{})
	spawn(func() error {
		return other.TryDo(watchedContext{x.ctx, sync.OnceFunc(func() { close(asking) })}, endless, noWork)
	})
	receive(x, asking)
	calls = []<-chan acquired{x.ask(x.ctx, l), x.ask(x.ctx, l), x.ask(x.ctx, l), x.ask(x.ctx, other)}
	ctx, cancel := context.WithTimeout(x.ctx, 15*time.Second)
	defer cancel()
	hasty := receive(x, x.ask(ctx, other))
	x.refused(ctx, hasty, context.DeadlineExceeded)
	wantErr(x, hasty.err, redbaton.ErrUnavailable)
	for _, call := range calls {
		x.refused(x.ctx, receive(x, call), redbaton.ErrUnavailable)
		if took := time.Since(start); took < 30*time.Second || took > patience {
			x.Errorf("gave up after %v", took)
		}
	}
}
