package cluster_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/internal/testbed"
)

// javaLease is far longer than patience: Redisson's only timer is the lock's TTL,
// so a stand-in that gets a lock in time was woken by a message.
const javaLease = 10 * time.Minute

// A javaSide stands in for one thread of a Redisson client. It keeps the same
// keys and messages as a fenced lock, and shares no code with the library.
type javaSide struct {
	site    *site
	rdb     redis.UniversalClient
	owner   string
	sharded bool
	token   int64 // of the latest grant
}

func newJavaSide(t *testing.T, s *site, sharded bool) *javaSide {
	if sharded && !serverKnows(t, "spublish") {
		t.Skip("this version of Redis has no sharded pub/sub")
	}
	return &javaSide{site: s, rdb: s.redis(nil), owner: rand.Text() + ":1", sharded: sharded}
}

func javaName(prefix, name string) string {
	if !strings.Contains(name, "{") {
		name = "{" + name + "}"
	}
	return prefix + ":" + name
}

func javaChannel(name string) string { return javaName("redisson_lock__channel", name) }
func javaCounter(name string) string { return javaName("redisson_lock_token", name) }

var (
	javaTake = redis.NewScript(`
		local ttl = redis.call('pttl', KEYS[1])
		if ttl ~= -2 and not redis.call('hget', KEYS[1], ARGV[1]) then return {0, ttl} end
		redis.call('hincrby', KEYS[1], ARGV[1], 1)
		redis.call('pexpire', KEYS[1], ARGV[2])
		return {redis.call('incr', KEYS[2]), 0}`)
	javaGive = redis.NewScript(`
		local count = tonumber(redis.call('hget', KEYS[1], ARGV[1]))
		if not count then return redis.error_reply('not held by this thread') end
		if count > 1 then return redis.call('hset', KEYS[1], ARGV[1], count - 1) end
		redis.call('del', KEYS[1])
		return redis.call(ARGV[2], KEYS[2], '0')`)
)

// try returns the lock's TTL if it is busy.
func (j *javaSide) try(ctx context.Context, name string) (granted bool, ttl time.Duration, err error) {
	reply, err := javaTake.Run(ctx, j.rdb, []string{name, javaCounter(name)}, j.owner, javaLease.Milliseconds()).Int64Slice()
	if err != nil {
		return false, 0, err
	}
	if reply[0] > 0 {
		j.token = reply[0]
	}
	return reply[0] > 0, time.Duration(reply[1]) * time.Millisecond, nil
}

// lock tries, subscribes, and tries again after each message and when the TTL ends.
func (j *javaSide) lock(ctx context.Context, name string) error {
	return j.lockAfter(ctx, name, func() {})
}

// lockAfter calls asleep whenever it has nothing left to do but wait.
func (j *javaSide) lockAfter(ctx context.Context, name string, asleep func()) error {
	if granted, _, err := j.try(ctx, name); granted || err != nil {
		return err
	}
	subscribe := j.rdb.Subscribe
	if j.sharded {
		subscribe = j.rdb.SSubscribe
	}
	sub := subscribe(ctx, javaChannel(name))
	defer sub.Close()
	defer context.AfterFunc(ctx, func() { _ = sub.Close() })()
	if _, err := sub.Receive(ctx); err != nil {
		return err
	}
	for {
		granted, ttl, err := j.try(ctx, name)
		if granted || err != nil {
			return err
		}
		if ttl < 0 {
			return errors.New("the lock has no TTL")
		}
		asleep()
		// Redisson cannot decode other payloads, and loses the messages behind them.
		if msg, _ := sub.ReceiveTimeout(ctx, ttl+time.Millisecond); msg != nil {
			if m, ok := msg.(*redis.Message); !ok || m.Payload != "0" {
				return fmt.Errorf("unexpected message %v", msg)
			}
		}
	}
}

func (j *javaSide) unlock(ctx context.Context, name string) error {
	publish := "publish"
	if j.sharded {
		publish = "spublish"
	}
	return javaGive.Run(ctx, j.rdb, []string{name, javaChannel(name)}, j.owner, publish).Err()
}

// awaitListeners waits until n connections would hear this side's release.
func (j *javaSide) awaitListeners(t *testing.T, name string, n int64) {
	t.Helper()
	nodes := []*testbed.Node{j.site.server}
	if j.site.cluster != nil {
		nodes = j.site.cluster.Nodes()
	}
	testbed.Eventually(t, func(ctx context.Context) error {
		var got int64
		for _, node := range nodes {
			count := node.Client().PubSubNumSub
			if j.sharded {
				count = node.Client().PubSubShardNumSub
			}
			got += count(ctx, javaChannel(name)).Val()[javaChannel(name)]
		}
		if got != n {
			return fmt.Errorf("%d listeners, want %d", got, n)
		}
		return nil
	})
}
