package cluster_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/internal/testbed"
	"github.com/redbaton/redbaton/lua"
)

// A benchCrowd is one name's owners, numbered from first up to next. It sends
// the scripts itself, since a client's renewals and polls would be timed too.
type benchCrowd struct {
	b           *testing.B
	server      *testbed.Node
	key         string
	claim       lua.Claim
	first, next int
	heard       time.Time // when every owner last asked
	micros      map[string][]float64
}

const benchLease = time.Hour

func (c *benchCrowd) owner(i int) string { return fmt.Sprintf("owner-%050d", i) }

func (c *benchCrowd) acquire(i int) lua.Command {
	return lua.Acquire(c.key, c.owner(i), benchLease, c.claim, lua.NewTicket, "sinbox")
}

func (c *benchCrowd) renew(i int) lua.Command {
	return lua.Renew(c.key, c.owner(i), benchLease, c.claim)
}

func (c *benchCrowd) release(i int) lua.Command { return lua.Release(c.key, c.owner(i), "") }

// anyone returns an owner other than the first.
func (c *benchCrowd) anyone() int { return c.first + 1 + rand.N(c.next-c.first-1) }

// keepAlive has every owner ask about once a second, as silent waiters lapse.
func (c *benchCrowd) keepAlive() {
	if time.Since(c.heard) < time.Second {
		return
	}
	ctx, rdb := c.b.Context(), c.server.Client()
	_, err := rdb.Pipelined(ctx, func(p redis.Pipeliner) error {
		for i := c.first; i < c.next; i++ {
			cmd := c.acquire(i)
			if i == c.first {
				cmd.Args = cmd.WithSource()
			}
			p.Do(ctx, cmd.Args...)
		}
		return nil
	})
	must(c.b, err)
	c.heard = time.Now()
}

// time runs cmd, checks whether it found or gave a hold, and records its server time.
func (c *benchCrowd) time(call string, cmd lua.Command, wantHeld bool) {
	ctx, rdb := c.b.Context(), c.server.Client()
	must(c.b, rdb.ScriptLoad(ctx, cmd.WithSource()[1].(string)).Err())
	must(c.b, rdb.ConfigResetStat(ctx).Err())
	reply, err := rdb.Do(ctx, cmd.Args...).Result()
	must(c.b, err)
	if held, _ := (lua.Reply{Value: reply}).Held(); held != wantHeld {
		c.b.Fatalf("%s of %s answered %v", call, c.key, reply)
	}
	stats, err := c.server.Info(ctx, "commandstats")
	must(c.b, err)
	var micros float64
	_, err = fmt.Sscanf(stats["cmdstat_evalsha"], "calls=1,usec=%f,", &micros)
	must(c.b, err)
	c.micros[call] = append(c.micros[call], micros)
}

// median leaves out the calls during which the server lost its core.
func (c *benchCrowd) median(call string) float64 {
	slices.Sort(c.micros[call])
	return c.micros[call][len(c.micros[call])/2]
}

// No call should take the server more than 2x as long among 10,000 as among 10.
func BenchmarkServerTimeByCrowd(b *testing.B) {
	// In each step the oldest owner leaves and a new one comes.
	holders := func(c *benchCrowd) {
		c.time("acquire", c.acquire(c.next), true)
		c.time("renew", c.renew(c.anyone()), true)
		c.time("release", c.release(c.first), true)
	}
	waiters := func(c *benchCrowd) {
		c.time("enqueue", c.acquire(c.next), false)
		c.time("poll", c.acquire(c.anyone()), false)
		c.time("renew", c.renew(c.first), true)
		c.time("release", c.release(c.first), true)
		c.time("acquire", c.acquire(c.first+1), true)
	}
	for _, kind := range []struct {
		name  string
		limit int32
		step  func(*benchCrowd)
	}{{"readers", lua.Unlimited, holders}, {"permits", 20_000, holders}, {"waiters", 1, waiters}} {
		b.Run(kind.name, func(b *testing.B) {
			server := ownServer(b).server // its statistics are reset
			crowdOf := func(n int) *benchCrowd {
				return &benchCrowd{
					b: b, server: server, key: "crowd:" + strconv.Itoa(n), next: n,
					claim: lua.Claim{Count: 1, Weight: 1, Limit: kind.limit}, micros: map[string][]float64{},
				}
			}
			few, many := crowdOf(10), crowdOf(10_000)
			for b.Loop() {
				// In a fixed order, the second crowd's calls measure up to 1.8x the first's, whichever it is.
				for _, i := range rand.Perm(2) {
					c := []*benchCrowd{few, many}[i]
					c.keepAlive()
					kind.step(c)
					c.first, c.next = c.first+1, c.next+1
				}
			}
			b.ReportMetric(0, "ns/op")
			for call := range few.micros {
				b.ReportMetric(few.median(call), call+"-µs-among-10")
				b.ReportMetric(many.median(call)/few.median(call), call+"-10000/10")
			}
		})
	}
}
