package cluster_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/internal/testbed"
)

// awkwardNames would collide or break if names were parsed, trimmed, folded or quoted.
var awkwardNames = []string{
	"a", "A", " a", "a ", "{a}", "{a}:b", "{}", "}a", "a{", "{a}{b}", ":", "a:b", "mutex:a", "~", "0",
	"\u00e9", "e\u0301", "锁🔒", "\x00", "a\x00b", "a\x00c", "\xff\xfe", "a\r\nb", "*", "a*", "?", "[a]", `\`, `a\*`,
	`"']]--`, "%s%d", strings.Repeat("n", 4096), strings.Repeat("n", 4095) + "m",
}

func TestAnyNameWorksAndSharesNothing(t *testing.T) {
	tryAll(t, func(x *trial) {
		c := x.client()
		holds := make([]acquired, len(awkwardNames))
		must(x, inParallel(len(awkwardNames), func(i int) error {
			holds[i] = asAcquired(x.open(c, awkwardNames[i]).Lock(x.ctx))
			return holds[i].err
		}))
		for i, name := range awkwardNames {
			rival := x.opposed().open(x.peer, name)
			_, err := redbaton.Token(holds[i].ctx, name)
			must(x, err)
			next := x.ask(x.ctx, rival)
			x.until(fmt.Sprintf("%.20q has one holder and one waiter", name), func() bool {
				s, err := rival.State(x.ctx)
				must(x, err)
				return s.Name == name && len(s.Holders) == 1 && len(s.Waiters) == 1
			})
			x.release(holds[i])
			x.release(x.granted(next))
		}
		x.clean()
	})
}

func TestAnyNameWorksForALatch(t *testing.T) {
	tryLatch(t, func(x *trial) {
		// Two names that shared a latch would disagree on its count.
		must(x, inParallel(len(awkwardNames), func(i int) error {
			l := x.peer.Latch(awkwardNames[i], i+1)
			if err := l.CountDown(x.ctx, "a"); err != nil {
				return err
			}
			if left, err := l.Count(x.ctx); left != i || err != nil {
				return fmt.Errorf("%.20q: the count is %d, want %d: %w", awkwardNames[i], left, i, err)
			}
			return nil
		}))
	})
}

func TestAnyNameWorksForJobsOnceAndLeaders(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, s *site) {
		c, tick := s.client(), jobTicks()(0)
		var elected sync.WaitGroup
		elected.Add(len(awkwardNames))
		for _, name := range awkwardNames {
			j, err := c.Job(name, jobRarely, jobNothing)
			must(t, err)
			for _, first := range []bool{true, false} {
				jobTick(t, j, tick).want(t, first, nil)
				jobResultOf(c.Once(t.Context(), name, time.Hour, noWork)).want(t, first, nil)
			}
		}
		must(t, receive(t, spawn(func() error {
			return inParallel(len(awkwardNames), func(i int) error {
				return c.Lead(t.Context(), awkwardNames[i], func(context.Context) error {
					elected.Done()
					elected.Wait()
					return nil
				})
			})
		})))
	})
}

func TestEachKindAndPrefixHasItsOwnNames(t *testing.T) {
	tryOn(t, func(x *trial) {
		ctx := x.ctx
		for _, c := range []*redbaton.Client{x.peer, x.client(redbaton.WithPrefix(x.prefix + "other:"))} {
			for _, k := range []holdKind{mutexHolds, writeHolds, permitHolds} {
				a := asAcquired(k.open(c, theName).TryLock(ctx, 0, 0))
				must(x, a.err)
				defer x.release(a)
				if s, err := k.open(c, theName).State(x.ctx); err != nil || len(s.Holders) != 1 || s.Holders[0].Count != 1 {
					x.Errorf("%s: got %+v, %v; want a hold of its own", k.label, s, err)
				}
				ctx = a.ctx
			}
			must(x, c.Latch(theName, 1).CountDown(ctx, "a"))
		}
	}, mutexHolds)
}

func TestUsersKeysAreNotTouched(t *testing.T) {
	tryAll(t, func(x *trial) {
		name := "data:" + x.prefix
		must(x, x.raw.Set(x.ctx, name, "value", 0).Err())
		defer x.raw.Del(x.ctx, name)
		c, proxy := x.proxied()
		l := x.open(c, name)
		commands := tapRequests(proxy, testbed.Command("evalsha", "eval", "hdel", "subscribe", "ssubscribe"))
		must(x, l.Do(x.ctx, func(ctx context.Context) error {
			wantErr(x, x.opposed().open(c, name).TryDo(x.ctx, heartbeat/4, noWork), redbaton.ErrNotAcquired)
			_, err := redbaton.Token(ctx, name)
			return err
		}))
		must(x, l.ForceRelease(x.ctx))
		if value, ttl := x.raw.Get(x.ctx, name).Val(), x.raw.TTL(x.ctx, name).Val(); value != "value" || ttl != -1 {
			x.Errorf("the user's key has value %q and TTL %v", value, ttl)
		}
		for _, r := range commands.all() {
			key := r.Args[1]
			if r.Is("evalsha", "eval") {
				key = r.Args[3]
			}
			if !strings.HasPrefix(key, x.prefix) {
				x.Errorf("%s of %q, which lacks the prefix", r.Args[0], key)
			}
		}
	})
}

func TestForeignValueUnderThePrefixIsReportedAndLeftAlone(t *testing.T) {
	tryOn(t, func(x *trial) {
		for _, write := range [][]any{{"set", x.key(), "value"}, {"hset", x.key(), "field", "value"}, {"hset", x.key(), "a", 1, "b", 2}} {
			must(x, x.raw.Do(x.ctx, write...).Err())
			before := x.raw.Dump(x.ctx, x.key()).Val()
			x.refused(x.ctx, asAcquired(x.rival().Lock(x.ctx)), redbaton.ErrUnavailable)
			if after := x.raw.Dump(x.ctx, x.key()).Val(); after != before {
				x.Errorf("after %v the value went from %q to %q", write, before, after)
			}
			must(x, x.raw.Del(x.ctx, x.key()).Err())
		}
	}, mutexHolds)
}

func TestRingOfRealServersIsRefused(t *testing.T) {
	t.Parallel()
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"only": onServer(t).address()}})
	defer ring.Close()
	c, err := redbaton.New(ring)
	if wantErr(t, err, redbaton.ErrInvalid); c != nil || !strings.Contains(err.Error(), "Ring") {
		t.Errorf("got %v and %q, want no client and an error that names Ring", c, err)
	}
}
