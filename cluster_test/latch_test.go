package cluster_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/internal/testbed"
	"github.com/redbaton/redbaton/lua"
	"github.com/redbaton/redbaton/rlatch"
)

// tryLatch is tryOn for a latch, which cannot be held.
func tryLatch(t *testing.T, test func(*trial)) {
	t.Parallel()
	onBoth(t, func(t *testing.T, s *site) { test(newTrial(t, s, holdKind{space: "latch"})) })
}

func (x *trial) lacks(l *rlatch.Latch, want int) {
	x.Helper()
	if left, err := l.Count(x.ctx); left != want || err != nil {
		x.Fatalf("the count is %d, %v; want %d", left, err, want)
	}
}

func TestLatchCountsEachParticipantOnce(t *testing.T) {
	tryLatch(t, func(x *trial) {
		// Some are spelt like the fields of the hash.
		participants := []string{"count", "done", "#1", "@", "\x00\xff", strings.Repeat("p", 4096)}
		l, theirs := x.client().Latch(theName, len(participants)), x.peer.Latch(theName, len(participants))
		x.lacks(l, len(participants))
		x.clean()
		waiter := spawn(func() error { return l.Wait(x.ctx) })
		for i, p := range participants {
			wantErr(x, l.TryWait(x.ctx, time.Duration(i%2)*10*time.Millisecond), redbaton.ErrNotAcquired)
			if len(waiter) > 0 {
				x.Fatalf("Wait returned %v after %d count-downs", <-waiter, i)
			}
			must(x, inParallel(4, func(i int) error { return []*rlatch.Latch{l, theirs}[i%2].CountDown(x.ctx, p) }))
			x.lacks(l, len(participants)-i-1)
		}
		must(x, receive(x, waiter))
		must(x, l.CountDown(x.ctx, "one too many"))
		x.lacks(l, 0)
		must(x, theirs.TryWait(x.ctx, 0))
	})
}

func TestResentCountDownCountsOnce(t *testing.T) {
	tryLatch(t, func(x *trial) {
		c, proxy := x.proxied()
		l, cmd := c.Latch(theName, 4), lua.CountDown("", 0, 0, "")
		x.despite((*testbed.Proxy).SwallowReply, proxy, cmd, func() { must(x, l.CountDown(x.ctx, "a")) })
		x.lacks(l, 3)
		x.despite((*testbed.Proxy).DropRequest, proxy, cmd, func() { must(x, l.CountDown(x.ctx, "b")) })
		x.lacks(l, 2)
		must(x, x.overtake(proxy, cmd, func() { must(x, l.CountDown(x.ctx, "c")) }).Deliver(x.ctx))
		x.lacks(l, 1)
	})
}

func TestLatchWakesEachClientWithOneMessage(t *testing.T) {
	tryLatch(t, func(x *trial) {
		a, proxyA := x.proxied()
		b, proxyB := x.proxied()
		rounds := 0
		x.promptly(func() time.Duration {
			rounds++
			name, start := fmt.Sprint(rounds), time.Now()
			waiters := spawn(func() error {
				return inParallel(6, func(i int) error { return []*redbaton.Client{a, b}[i%2].Latch(name, 2).Wait(x.ctx) })
			})
			x.listening(x.prefix+"latch:"+name, 2)
			must(x, inParallel(2, func(i int) error { return x.peer.Latch(name, 2).CountDown(x.ctx, fmt.Sprint(i)) }))
			must(x, receive(x, waiters))
			return time.Since(start)
		})
		x.until("each client has had one message a round", func() bool {
			return proxyA.Stats().Messages == rounds && proxyB.Stats().Messages == rounds
		})
	})
}

func TestLatchOpensThoughItsMessageIsLost(t *testing.T) {
	tryLatch(t, func(x *trial) {
		c, proxy := x.proxied()
		proxy.DropMessages(true)
		waiter := spawn(func() error { return c.Latch(theName, 1).Wait(x.ctx) })
		x.listening(x.key(), 1)
		must(x, x.peer.Latch(theName, 1).CountDown(x.ctx, "a"))
		opened := time.Now()
		if err := receive(x, waiter); err != nil || time.Since(opened) > byPolling {
			x.Errorf("Wait returned %v after %v", err, time.Since(opened))
		}
	})
}

func TestLatchExpiresOnceAbandoned(t *testing.T) {
	tryLatch(t, func(x *trial) {
		const ttl = 3 * time.Second
		l := x.peer.Latch(theName, 2, rlatch.WithTTL(ttl))
		must(x, l.CountDown(x.ctx, "a"))
		wantErr(x, l.TryWait(x.ctx, ttl+heartbeat), redbaton.ErrNotAcquired)
		x.lacks(l, 1) // the waiter has kept it
		x.drains()
		x.lacks(l, 2)
	})
}

func TestLatchRefusesAMismatchedCount(t *testing.T) {
	tryLatch(t, func(x *trial) {
		l, wrong := x.peer.Latch(theName, 2), x.peer.Latch(theName, 1)
		must(x, l.CountDown(x.ctx, "a"))
		_, err := wrong.Count(x.ctx)
		for _, err := range []error{err, wrong.CountDown(x.ctx, "b"), wrong.Wait(x.ctx)} {
			if wantErr(x, err, redbaton.ErrInvalid); !strings.Contains(err.Error(), "count of 2") {
				x.Errorf("%q does not name the count in use", err)
			}
		}
		x.lacks(l, 1)
	})
}

func TestLatchRefusesBadArgumentsBeforeAnyIO(t *testing.T) {
	tryLatch(t, func(x *trial) {
		c, proxy := x.proxied()
		for _, l := range []*rlatch.Latch{
			c.Latch("", 1), c.Latch(strings.Repeat("n", 4097), 1), c.Latch(theName, 0), c.Latch(theName, -1),
			c.Latch(theName, 1, rlatch.WithTTL(0)), c.Latch(theName, 1, rlatch.WithTTL(time.Second)),
		} {
			_, err := l.Count(x.ctx)
			wantErr(x, err, redbaton.ErrInvalid)
			wantErr(x, l.CountDown(x.ctx, "a"), redbaton.ErrInvalid)
			wantErr(x, l.Wait(x.ctx), redbaton.ErrInvalid)
		}
		l := c.Latch(theName, 1, nil)
		wantErr(x, l.CountDown(x.ctx, ""), redbaton.ErrInvalid)
		wantErr(x, l.CountDown(x.ctx, strings.Repeat("p", 4097)), redbaton.ErrInvalid)
		wantErr(x, l.TryWait(x.ctx, -1), redbaton.ErrInvalid)
		if n := proxy.Stats().Accepted; n != 0 {
			x.Errorf("%d connections were made", n)
		}
	})
}

func TestLatchWaitEndsWithItsContextOrClient(t *testing.T) {
	tryLatch(t, func(x *trial) {
		c := x.client()
		l := c.Latch(theName, 1)
		ctx, cancel := context.WithCancel(x.ctx)
		quitter, stayer := spawn(func() error { return l.Wait(ctx) }), spawn(func() error { return l.Wait(x.ctx) })
		x.listening(x.key(), 1)
		cancel()
		wantErr(x, receive(x, quitter), context.Canceled)
		must(x, c.Close(x.ctx))
		wantErr(x, receive(x, stayer), redbaton.ErrClosed)
		wantErr(x, l.CountDown(x.ctx, "a"), redbaton.ErrClosed)
	})
}
